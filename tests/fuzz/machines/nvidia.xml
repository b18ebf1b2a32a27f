<system version="1">
  <cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:01:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
      <gpu dev="0" sm="90" rank="0" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
    </pci>
    <pci busid="0000:02:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
      <gpu dev="1" sm="90" rank="1" gdr="1"><nvlink target="0000:01:00.0" count="2" tclass="0x030200"/></gpu>
    </pci>
    <pci busid="0000:03:00.0" class="0x020700" link_speed="16 GT/s" link_width="16">
      <nic><net name="a" dev="0" speed="200000" port="1" guid="0x1" gdr="1"/></nic>
    </pci>
  </cpu>
</system>

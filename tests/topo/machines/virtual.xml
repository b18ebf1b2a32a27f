<!-- A virtual machine that shows no switch: four GPUs and four NICs hang from one node. -->
<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:11:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="0" rank="0" sm="304" gcn="gfx942" arch="1" gdr="1"/>
    </pci>
    <pci busid="0000:21:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="1" rank="1" sm="304" gcn="gfx942" arch="1" gdr="1"/>
    </pci>
    <pci busid="0000:31:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="2" rank="2" sm="304" gcn="gfx942" arch="1" gdr="1"/>
    </pci>
    <pci busid="0000:41:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="3" rank="3" sm="304" gcn="gfx942" arch="1" gdr="1"/>
    </pci>
    <pci busid="0000:81:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
      <nic><net name="vf0" dev="0" speed="100000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:91:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
      <nic><net name="vf1" dev="1" speed="100000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:a1:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
      <nic><net name="vf2" dev="2" speed="100000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:b1:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
      <nic><net name="vf3" dev="3" speed="100000" gdr="1"/></nic>
    </pci>
  </cpu>
</system>

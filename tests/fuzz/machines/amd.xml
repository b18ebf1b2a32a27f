<system version="2">
  <cpu numaid="0" affinity="ff" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:10:00.0" class="0x060400" vendor="0x1000" device="0xc030" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="304" gcn="gfx942" arch="38911" rank="0" gdr="1"><xgmi target="0000:21:00.0" count="1" tclass="0x120000"/></gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="a" dev="0" speed="400000" port="1" guid="0x1" maxconn="9" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:21:00.0" class="0x120000" link_speed="16.0 GT/s PCIe" link_width="8">
      <gpu dev="1" sm="304" gcn="gfx942" rank="1" gdr="1"><xgmi target="0000:11:00.0" count="1" tclass="0x120000"/></gpu>
    </pci>
    <nic><net name="b" dev="1" speed="10000" port="0" guid="0x2" gdr="0"/></nic>
  </cpu>
</system>

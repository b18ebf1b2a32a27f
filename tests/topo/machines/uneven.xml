<!-- A slow NIC on the switch of the first GPU, a fast one on the other node, and one with no PCI device or GDR. -->
<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="143" modelid="1">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" rank="0" sm="110" gcn="gfx90a" arch="1" gdr="1"/>
      </pci>
      <pci busid="0000:12:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic><net name="slow" dev="0" speed="25000" gdr="1"/></nic>
      </pci>
    </pci>
    <nic><net name="bond" dev="2" speed="10000" gdr="0"/></nic>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="143" modelid="1">
    <pci busid="0000:81:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="1" rank="1" sm="110" gcn="gfx90a" arch="1" gdr="1"/>
    </pci>
    <pci busid="0000:91:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="fast" dev="1" speed="200000" gdr="1"/></nic>
    </pci>
  </cpu>
</system>

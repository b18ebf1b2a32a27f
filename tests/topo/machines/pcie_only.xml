<!-- Four NVIDIA GPUs with no NVLink, two to a socket, and one NIC. Only the first two share a switch. -->
<system version="1">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" rank="0" sm="89" gdr="1"/>
      </pci>
      <pci busid="0000:12:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" rank="1" sm="89" gdr="1"/>
      </pci>
    </pci>
    <pci busid="0000:21:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="eth0" dev="0" speed="100000" gdr="1"/></nic>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:81:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="2" rank="2" sm="89" gdr="1"/>
    </pci>
    <pci busid="0000:91:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="3" rank="3" sm="89" gdr="1"/>
    </pci>
  </cpu>
</system>

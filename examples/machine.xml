<!--
  A sample machine for `weft topo examples/machine.xml`, in RCCL's format. It has two sockets. Each has
  a PCI switch with one GPU and two NICs, and an xGMI link joins the GPUs.
-->
<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" rank="0" gcn="gfx942" arch="38911" sm="304" gdr="1">
          <xgmi target="0000:91:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_0" dev="0" speed="200000" gdr="1"/></nic>
      </pci>
      <pci busid="0000:13:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_1" dev="1" speed="200000" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:90:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:91:00.0" class="0x120000" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" rank="1" gcn="gfx942" arch="38911" sm="304" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x120000"/>
        </gpu>
      </pci>
      <pci busid="0000:92:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_2" dev="2" speed="200000" gdr="1"/></nic>
      </pci>
      <pci busid="0000:93:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_3" dev="3" speed="200000" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
</system>

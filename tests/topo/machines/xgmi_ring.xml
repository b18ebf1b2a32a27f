<!-- An xGMI ring whose ranks are not in the order of its devices. The NUMA nodes are out of order, and have three NICs and two. -->
<system version="2">
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="143" modelid="1">
    <pci busid="0000:11:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="0" rank="3" sm="120" gcn="gfx908" arch="1" gdr="1">
        <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
        <xgmi target="0000:91:00.0" count="1" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0000:21:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="1" rank="2" sm="120" gcn="gfx908" arch="1" gdr="1">
        <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0000:31:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="a" dev="0" speed="200000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:41:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="b" dev="1" speed="200000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:51:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="c" dev="2" speed="200000" gdr="1"/></nic>
    </pci>
  </cpu>
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="143" modelid="1">
    <pci busid="0000:81:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="2" rank="1" sm="120" gcn="gfx908" arch="1" gdr="1">
        <xgmi target="0000:91:00.0" count="1" tclass="0x030200"/>
        <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0000:91:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="3" rank="0" sm="120" gcn="gfx908" arch="1" gdr="1">
        <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
        <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0000:a1:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="d" dev="3" speed="200000" gdr="1"/></nic>
    </pci>
    <pci busid="0000:b1:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
      <nic><net name="e" dev="4" speed="200000" gdr="1"/></nic>
    </pci>
  </cpu>
</system>

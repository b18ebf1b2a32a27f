<!-- A host of the simulated cluster: eight GPUs on NVSwitches, each beside a NIC of 400 Gbit/s. -->
<system version="1">
  <cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" rank="0" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib0" dev="0" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:20:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:21:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" rank="1" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:22:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib1" dev="1" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:30:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:31:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="2" rank="2" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:32:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib2" dev="2" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:40:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:41:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="3" rank="3" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:42:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib3" dev="3" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:50:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:51:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="4" rank="4" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:52:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib4" dev="4" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:60:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:61:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="5" rank="5" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:62:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib5" dev="5" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:70:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:71:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="6" rank="6" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:72:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib6" dev="6" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:80:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:81:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="7" rank="7" sm="90" gdr="1"><nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:82:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic><net name="ib7" dev="7" speed="400000" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
</system>

<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="304" gcn="gfx942" arch="1" rank="0" gdr="1">
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma0" dev="0" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:20:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:21:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="304" gcn="gfx942" arch="1" rank="1" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:22:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma1" dev="1" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:30:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:31:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="304" gcn="gfx942" arch="1" rank="2" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:32:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma2" dev="2" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:40:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:41:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="3" sm="304" gcn="gfx942" arch="1" rank="3" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:42:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma3" dev="3" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:50:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:51:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="4" sm="304" gcn="gfx942" arch="1" rank="4" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:52:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma4" dev="4" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:60:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:61:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="5" sm="304" gcn="gfx942" arch="1" rank="5" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:62:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma5" dev="5" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:70:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:71:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="6" sm="304" gcn="gfx942" arch="1" rank="6" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:81:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:72:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma6" dev="6" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:80:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:81:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="7" sm="304" gcn="gfx942" arch="1" rank="7" gdr="1">
          <xgmi target="0000:11:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:51:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:61:00.0" count="1" tclass="0x030200"/>
          <xgmi target="0000:71:00.0" count="1" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:82:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="rdma7" dev="7" speed="400000" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>

# Packs the tree that `make rpm` has staged. rpmbuild works out which libraries it needs.
Name: weft
Version: @VERSION@
Release: 1%{?dist}
Summary: Collective communication on host memory and GPUs
License: NOASSERTION
Recommends: libibverbs
Suggests: pmix

# The drop-ins must never stand in for the vendors' packages, and only Open MPI loads its component.
%global __provides_exclude_from ^/usr/lib/(weft[^/]*/|lib[nr]ccl-)
%global __requires_exclude_from ^/usr/(lib/weft-(ompi|gloo)|share)/
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

%description
The library, its components, the NCCL and RCCL drop-ins, headers, the weft command and the manual.

%install
cp -a "%{staged}/." "%{buildroot}"
# Here pkg-config looks in lib64 and share, but not in lib.
mkdir -p "%{buildroot}/usr/share/pkgconfig"
ln -s ../../lib/pkgconfig/weft.pc "%{buildroot}/usr/share/pkgconfig"

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%dir /etc/weft
%dir /etc/weft/config.d
/usr/bin/weft
/usr/include/weft*
/usr/lib/lib*
/usr/lib/weft*
/usr/lib/cmake/Weft
/usr/lib/pkgconfig/weft.pc
/usr/share/pkgconfig/weft.pc
/usr/share/weft
%doc /usr/share/doc/weft
/usr/share/man/man?/*

//go:build !linux

package dgram

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/plain"
)

var errNotLinux = advice.New("this system has no AF_XDP: run on Linux", errors.ErrUnsupported)

func openBase(_ context.Context, o layer.Options) (layer.Base, error) {
	return plain.Open(o, errNotLinux)
}

func listDomains(name string) (domains []Domain, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		if name != "" && link.Name != name {
			continue
		}
		const up = net.FlagUp | net.FlagRunning
		d := Domain{Interface: link.Name, Path: PathKernel, Loopback: LoopbackSupported, Up: link.Flags&up == up, MTU: link.MTU}
		if link.Flags&net.FlagLoopback != 0 {
			d.Loopback = LoopbackOnly
		}
		addrs, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			if subnet, err := netip.ParsePrefix(a.String()); err == nil && !subnet.Addr().IsLinkLocalUnicast() {
				d.Fabrics = append(d.Fabrics, subnet.Masked())
			}
		}
		domains = append(domains, d)
	}
	if name != "" && domains == nil {
		return nil, fmt.Errorf("interface %q: %w: use the name of one of this host's", name, syscall.ENODEV)
	}
	return domains, nil
}

func forceBuffer(uintptr, int, int) bool { return false }

package dgram

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/plain"
)

func openBase(ctx context.Context, o layer.Options) (layer.Base, error) {
	conn, err := attach.Open(ctx, o)
	if errors.Is(err, host.ErrUnreadable) {
		return plain.Open(o, err)
	} else if err != nil {
		return nil, err
	}
	return conn, nil
}

func listDomains(name string) ([]Domain, error) {
	interfaces, err := device.List(name)
	if err != nil {
		return nil, err
	}
	var domains []Domain
	for _, i := range interfaces {
		if i.Refusal == nil {
			d := newDomain(i, PathXDP, LoopbackNone)
			d.XDPFeatures = i.Features
			domains = append(domains, d)
		}
		level := LoopbackSupported
		if i.Loopback {
			level = LoopbackOnly
		}
		domains = append(domains, newDomain(i, PathKernel, level))
	}
	return domains, nil
}

func newDomain(i device.Interface, path Path, level Loopback) Domain {
	return Domain{
		Interface: i.Name, AltNames: slices.Clone(i.AltNames), Path: path, Loopback: level, Fabrics: slices.Clone(i.Subnets),
		Up: i.Carrier, MTU: i.MTU, Driver: i.Driver, Queues: i.RXQueues,
	}
}

// forceBuffer sizes a buffer beyond the host's limit, if it may. Otherwise asking for
// more would shrink what an endpoint got at opening.
func forceBuffer(fd uintptr, name, bytes int) bool {
	force := map[int]int{syscall.SO_RCVBUF: syscall.SO_RCVBUFFORCE, syscall.SO_SNDBUF: syscall.SO_SNDBUFFORCE}[name]
	return bytes >= 0 && syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, force, bytes) == nil
}

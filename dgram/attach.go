package dgram

import (
	"context"

	"github.com/xdpfab/xdpfab/internal/layer"
)

// Info says how the endpoint runs at this moment. With several attachments it
// describes the first that carries traffic.
func (e *Endpoint) Info() Info {
	info := toInfo(e.c.Info())
	if info.Reason != "" && e.unused != "" {
		info.Reason += "; "
	}
	info.Reason += e.unused
	return info
}

func toInfo(i layer.Info) Info {
	info := Info{
		Path: PathKernel, Reason: i.Reason, Interface: i.Interface,
		Native: i.Native, ZeroCopy: i.ZeroCopy, Queues: i.Queues, MaxPayload: i.MaxPayload,
	}
	if i.XDP {
		info.Path = PathXDP
	}
	return info
}

// WaitInfo returns Info once it differs from old. It returns old and an error if
// ctx or the endpoint ends first.
func (e *Endpoint) WaitInfo(ctx context.Context, old Info) (info Info, err error) {
	err = e.base.AwaitChange(ctx, func() bool {
		info = e.Info()
		return info != old
	})
	return info, e.fail("wait", err)
}

// Attach gives the endpoint the fast path on one more interface, by name or
// altname, and does nothing where it has it. It can reset a NIC's link.
//
// It is also how an endpoint gets back an interface that it lost to an operator's
// detach, and how it takes at once one that another process has left. If the interface is deleted, the
// endpoint attaches to the next of that name.
func (e *Endpoint) Attach(ctx context.Context, iface string) error {
	return e.fail("attach", e.base.Attach(ctx, iface))
}

// Attachments describes each interface on which the endpoint has rings. Where they
// cannot carry its traffic at this moment, Path is PathKernel and Reason says why.
//
// When an endpoint gives rings back, what is unread in them is still delivered, up to 64
// MiB. The rest counts as Dropped.
func (e *Endpoint) Attachments() []Info {
	var list []Info
	for _, i := range e.base.Attachments() {
		i.MaxPayload = max(0, i.MaxPayload-e.header)
		list = append(list, toInfo(i))
	}
	return list
}

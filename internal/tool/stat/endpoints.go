package stat

import (
	"context"
	"slices"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/inspect"
)

// Interface is one that is being watched.
type Interface struct {
	*host.Link // for a VLAN, its parent
	host       *host.Host
}

// Find looks an interface up by its name or altname. The caller closes it.
func Find(ctx context.Context, name string) (*Interface, error) {
	h, err := host.Open(ctx)
	if err != nil {
		return nil, err
	}
	link, err := device(h, name)
	if err != nil {
		h.Close()
		return nil, err
	}
	return &Interface{link, h}, nil
}

func device(h *host.Host, name string) (*host.Link, error) {
	link, err := h.LinkByName(name)
	if err == nil && link.VLAN != 0 && link.Parent != 0 {
		return h.Link(link.Parent)
	}
	return link, err
}

// Close lets go of the host.
func (i *Interface) Close() { i.host.Close() }

// Inspected returns the endpoints with Config.Inspect that answer this user, and
// that are on the interface or tied to none. It does not ask those that skip names.
func (i *Interface) Inspected(ctx context.Context, skip func(socket string) bool) ([]inspect.Endpoint, error) {
	sockets, err := inspect.Sockets()
	if skip != nil {
		sockets = slices.DeleteFunc(sockets, skip)
	}
	return slices.DeleteFunc(inspect.Ask(ctx, sockets), func(e inspect.Endpoint) bool {
		return len(e.Interfaces) > 0 && !slices.ContainsFunc(e.Interfaces, i.carries)
	}), err
}

func (i *Interface) carries(name string) bool {
	link, err := device(i.host, name)
	return err == nil && (link.Index == i.Index || link.Kind == "bond" && link.Index == i.host.Current(i.Link).Master)
}

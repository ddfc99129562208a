package carrier

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// SetMembership joins or leaves a multicast group.
func (b *binding) SetMembership(group netip.Addr, iface string, member bool) error {
	group = group.Unmap()
	switch {
	case !group.IsMulticast():
		return advice.Add(syscall.EINVAL, "the address is no multicast group: use one in 224.0.0.0/4 or ff00::/8")
	case !b.socket.Carries(group):
		return errFamily
	}
	if iface == "" {
		iface = group.Zone()
	}
	index, err := b.scope(iface)
	if err != nil {
		return err
	}
	switch err = b.socket.SetMembership(group, index, member); {
	case errors.Is(err, syscall.ENODEV):
		return fmt.Errorf("%w: no route leads to the group: name an interface", err)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w: the endpoint is in that group already", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: the endpoint is not in that group on that interface", err)
	}
	return err
}

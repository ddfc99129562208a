package plain

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/endpoint"
)

// The receive buffer takes about as many datagrams as an RX ring would.
const defaultRxRing, bytesPerDatagram = 2048, 2048

func (s *socket) configure() error {
	o, c4, c6 := s.opts, ipv4.NewPacketConn(s.conn), ipv6.NewPacketConn(s.conn)
	// Systems differ in whether a larger size than they allow is cut or refused.
	for size := cmp.Or(o.RxRing, defaultRxRing) * bytesPerDatagram; o.Adopt == nil && size >= 1<<16 && s.conn.SetReadBuffer(size) != nil; {
		size /= 2
	}
	// Where this fails, as on Windows, Message.Local is the bound address.
	if s.v6 {
		_ = c6.SetControlMessage(ipv6.FlagDst|ipv6.FlagInterface, true)
	} else {
		_ = c4.SetControlMessage(ipv4.FlagDst, true)
	}
	for _, option := range []struct {
		name   string
		wanted bool
		v4, v6 func() error
	}{
		{"TOS", o.TOS != 0 && !ignoresTOS, func() error { return c4.SetTOS(int(o.TOS)) }, func() error { return c6.SetTrafficClass(int(o.TOS)) }},
		{
			"TTL", o.TTL != 0,
			func() error { return cmp.Or(c4.SetTTL(int(o.TTL)), c4.SetMulticastTTL(int(o.TTL))) },
			func() error { return cmp.Or(c6.SetHopLimit(int(o.TTL)), c6.SetMulticastHopLimit(int(o.TTL))) },
		},
		{
			"Interface", s.named != nil,
			func() error { return c4.SetMulticastInterface(s.named) }, func() error { return c6.SetMulticastInterface(s.named) },
		},
	} {
		if !option.wanted {
			continue
		}
		set := option.v4
		if s.v6 {
			set = option.v6
			if s.v4 {
				_ = option.v4() // some systems have only IPv6's options on a socket for both
			}
		}
		if err := set(); err != nil {
			return fmt.Errorf("%w: this system refuses Config.%s: leave it zero", err, option.name)
		}
	}
	return control(s.raw, s.configureSystem)
}

// member is what ipv4.PacketConn and ipv6.PacketConn have in common.
type member interface {
	JoinGroup(*net.Interface, net.Addr) error
	LeaveGroup(*net.Interface, net.Addr) error
	JoinSourceSpecificGroup(_ *net.Interface, group, source net.Addr) error
	LeaveSourceSpecificGroup(_ *net.Interface, group, source net.Addr) error
}

func (s *socket) SetMembership(group, source netip.Addr, iface string, join bool) (err error) {
	group, source = group.Unmap(), source.Unmap()
	switch {
	case !group.IsMulticast():
		return advice.Add(syscall.EINVAL, "the address is no multicast group: use one in 224.0.0.0/4 or ff00::/8")
	case !s.Carries(group):
		return endpoint.ErrFamily
	case source.IsValid() && (source.Is4() != group.Is4() || source.IsMulticast() || source.IsUnspecified()):
		return advice.Add(syscall.EINVAL, fmt.Sprintf("%v cannot send to %v: give a unicast source of the group's family", source, group))
	}
	link := s.named
	if name := cmp.Or(iface, group.Zone()); name != "" {
		if link, err = s.namedInterface(name); err != nil {
			return err
		}
	}
	var m member = ipv6.NewPacketConn(s.conn)
	if group.Is4() {
		m = ipv4.NewPacketConn(s.conn)
	}
	switch g, from := (&net.UDPAddr{IP: group.AsSlice()}), (&net.UDPAddr{IP: source.AsSlice()}); {
	case source.IsValid() && join:
		err = m.JoinSourceSpecificGroup(link, g, from)
	case source.IsValid():
		err = m.LeaveSourceSpecificGroup(link, g, from)
	case join:
		err = m.JoinGroup(link, g)
	default:
		err = m.LeaveGroup(link, g)
	}
	return bare(err)
}

// destination reads a datagram's from its control messages. It is zero if they lack it.
func (s *socket) destination(oob []byte) netip.Addr {
	var (
		m4 ipv4.ControlMessage
		m6 ipv6.ControlMessage
	)
	if s.v6 {
		_ = m6.Parse(oob)
	} else if m4.Parse(oob) == nil {
		m6.Dst = m4.Dst
	}
	addr, _ := netip.AddrFromSlice(m6.Dst)
	return zoned(addr.Unmap(), m6.IfIndex)
}

// sourceOption is the control message that sends from local, if that can be a source.
func sourceOption(local netip.Addr) []byte {
	switch {
	case !local.IsValid() || local.IsUnspecified() || local.IsMulticast():
		return nil
	case local.Is4():
		return (&ipv4.ControlMessage{Src: local.AsSlice()}).Marshal()
	}
	return (&ipv6.ControlMessage{Src: local.AsSlice()}).Marshal()
}

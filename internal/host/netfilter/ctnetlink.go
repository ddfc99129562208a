//go:build linux

package netfilter

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// tuple is one direction of a UDP flow. The kernel finds an entry by either.
type tuple struct{ from, to netip.AddrPort }

func (t tuple) mirror() tuple { return tuple{t.to, t.from} }

const ctaHelp = 5

type entry struct {
	original, reply tuple
	status, mark    uint32
	helped          bool
}

// ctnetlink is a socket to conntrack, or nil. It does without ti-mo/conntrack,
// whose Get never returns with mdlayher/netlink 1.11: the kernel marks its one
// answer as a part of many.
type ctnetlink map[int]*nl.SocketHandle

func (c *ctnetlink) open() error {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER) // to no group
	if err == nil {
		*c = ctnetlink{unix.NETLINK_NETFILTER: {Socket: socket}}
	}
	return err
}

func (c *ctnetlink) close() {
	for _, s := range *c {
		s.Close()
	}
}

func (c *ctnetlink) ask(kind int, t tuple, more ...*nl.RtAttr) ([][]byte, error) {
	family, source, destination := addressTypes(t.from.Addr())
	key := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	ip := key.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	ip.AddRtAttr(int(source), t.from.Addr().AsSlice())
	ip.AddRtAttr(int(destination), t.to.Addr().AsSlice())
	udp := key.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	udp.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_UDP})
	udp.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(t.from.Port()))
	udp.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(t.to.Port()))

	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|kind, unix.NLM_F_ACK)
	req.Sockets = *c
	req.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	req.AddData(key)
	for _, a := range more {
		req.AddData(a)
	}
	return req.Execute(unix.NETLINK_NETFILTER, 0)
}

func addressTypes(a netip.Addr) (family uint8, source, destination uint16) {
	if a.Is4() {
		return unix.AF_INET, nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	return unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
}

// get returns ENOENT if there is no entry, as update does.
func (c *ctnetlink) get(t tuple) (entry, error) {
	answers, err := c.ask(nl.IPCTNL_MSG_CT_GET, t)
	if err != nil {
		return entry{}, err
	}
	if len(answers) != 1 || len(answers[0]) < nl.SizeofNfgenmsg {
		return entry{}, errors.New("malformed answer")
	}
	attrs := answers[0][nl.SizeofNfgenmsg:]
	_, source, destination := addressTypes(t.from.Addr())
	end := func(direction, address, port uint16) netip.AddrPort {
		a, _ := netip.AddrFromSlice(attribute(attrs, direction, nl.CTA_TUPLE_IP, address))
		return netip.AddrPortFrom(a, uint16(bigEndian(attribute(attrs, direction, nl.CTA_TUPLE_PROTO, port))))
	}
	ends := func(direction uint16) tuple {
		return tuple{end(direction, source, nl.CTA_PROTO_SRC_PORT), end(direction, destination, nl.CTA_PROTO_DST_PORT)}
	}
	return entry{
		original: ends(nl.CTA_TUPLE_ORIG), reply: ends(nl.CTA_TUPLE_REPLY),
		status: bigEndian(attribute(attrs, nl.CTA_STATUS)), mark: bigEndian(attribute(attrs, nl.CTA_MARK)),
		helped: attribute(attrs, ctaHelp) != nil,
	}, nil
}

func (c *ctnetlink) update(t tuple, status, seconds uint32) error {
	// Without NLM_F_CREATE, "new" changes an entry that exists.
	_, err := c.ask(nl.IPCTNL_MSG_CT_NEW, t, nl.NewRtAttr(nl.CTA_TIMEOUT, nl.BEUint32Attr(seconds)), nl.NewRtAttr(nl.CTA_STATUS, nl.BEUint32Attr(status)))
	return err
}

// attribute follows a path of nested attributes, and returns nil at a dead end.
func attribute(b []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return b
	}
	attrs, _ := nl.ParseRouteAttr(b)
	for _, a := range attrs {
		if a.Attr.Type&nl.NLA_TYPE_MASK == path[0] {
			return attribute(a.Value, path[1:]...)
		}
	}
	return nil
}

// bigEndian reads a number of up to four bytes.
func bigEndian(b []byte) uint32 {
	return binary.BigEndian.Uint32(append(make([]byte, 4), b...)[len(b):])
}

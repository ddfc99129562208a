//go:build linux

package netfilter

import (
	"encoding/binary"
	"net/netip"
	"os"
	"time"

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
	left            time.Duration
	helped          bool
}

// ctnetlink is a socket to conntrack. It allocates nothing, as an endpoint may ask about
// 65,536 flows every few seconds. The kernel answers before a write returns.
type ctnetlink struct {
	fd       int
	seq      uint32
	question []byte
	answer   [4096]byte
}

func openCtnetlink() (*ctnetlink, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return &ctnetlink{fd: fd}, nil
}

func (c *ctnetlink) close() { _ = unix.Close(c.fd) }

func addressTypes(a netip.Addr) (family uint8, source, destination uint16) {
	if a.Is4() {
		return unix.AF_INET, nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	return unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
}

// begin starts a question about t.
func (c *ctnetlink) begin(kind, flags uint16, t tuple) {
	family, source, destination := addressTypes(t.from.Addr())
	c.seq++
	c.question = append(c.question[:0], make([]byte, unix.SizeofNlMsghdr+nl.SizeofNfgenmsg)...)
	binary.NativeEndian.PutUint16(c.question[4:], unix.NFNL_SUBSYS_CTNETLINK<<8|kind)
	binary.NativeEndian.PutUint16(c.question[6:], unix.NLM_F_REQUEST|flags)
	binary.NativeEndian.PutUint32(c.question[8:], c.seq)
	c.question[unix.SizeofNlMsghdr] = family
	c.put(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, func() {
		c.put(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, func() {
			c.put(source, func() { c.question, _ = t.from.Addr().AppendBinary(c.question) })
			c.put(destination, func() { c.question, _ = t.to.Addr().AppendBinary(c.question) })
		})
		c.put(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, func() {
			c.put(nl.CTA_PROTO_NUM, func() { c.question = append(c.question, unix.IPPROTO_UDP) })
			c.put(nl.CTA_PROTO_SRC_PORT, func() { c.question = binary.BigEndian.AppendUint16(c.question, t.from.Port()) })
			c.put(nl.CTA_PROTO_DST_PORT, func() { c.question = binary.BigEndian.AppendUint16(c.question, t.to.Port()) })
		})
	})
}

// put adds an attribute, of which value appends the content.
func (c *ctnetlink) put(kind uint16, value func()) {
	at := len(c.question)
	c.question = binary.NativeEndian.AppendUint16(append(c.question, 0, 0), kind)
	value()
	binary.NativeEndian.PutUint16(c.question[at:], uint16(len(c.question)-at))
	for len(c.question)%4 != 0 {
		c.question = append(c.question, 0)
	}
}

// ask returns the attributes of the answer, or a bare errno.
func (c *ctnetlink) ask() ([]byte, error) {
	binary.NativeEndian.PutUint32(c.question, uint32(len(c.question)))
	_, err := unix.Write(c.fd, c.question)
	for err == nil {
		var n int
		n, err = unix.Read(c.fd, c.answer[:])
		if n < unix.SizeofNlMsghdr+nl.SizeofNfgenmsg || binary.NativeEndian.Uint32(c.answer[8:]) != c.seq {
			continue
		}
		body := c.answer[unix.SizeofNlMsghdr:n]
		if code := int32(binary.NativeEndian.Uint32(body)); binary.NativeEndian.Uint16(c.answer[4:]) == unix.NLMSG_ERROR && code != 0 {
			return nil, unix.Errno(-code)
		}
		return body[nl.SizeofNfgenmsg:], nil
	}
	return nil, err
}

// get returns ENOENT if there is no entry, as update does.
func (c *ctnetlink) get(t tuple) (entry, error) {
	c.begin(nl.IPCTNL_MSG_CT_GET, 0, t)
	attrs, err := c.ask()
	if err != nil {
		return entry{}, err
	}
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
		left: time.Duration(bigEndian(attribute(attrs, nl.CTA_TIMEOUT))) * time.Second, helped: attribute(attrs, ctaHelp) != nil,
	}, nil
}

func (c *ctnetlink) update(t tuple, status, seconds uint32) error {
	c.begin(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK, t) // without NLM_F_CREATE, it changes an entry that exists
	c.put(nl.CTA_TIMEOUT, func() { c.question = binary.BigEndian.AppendUint32(c.question, seconds) })
	c.put(nl.CTA_STATUS, func() { c.question = binary.BigEndian.AppendUint32(c.question, status) })
	_, err := c.ask()
	return err
}

// attribute follows a path of nested attributes, and returns nil at a dead end.
func attribute(b []byte, path ...uint16) []byte {
	for len(path) > 0 {
		if len(b) < unix.SizeofNlAttr {
			return nil
		}
		switch size := int(binary.NativeEndian.Uint16(b)); {
		case size < unix.SizeofNlAttr || size > len(b):
			return nil
		case binary.NativeEndian.Uint16(b[2:])&nl.NLA_TYPE_MASK == path[0]:
			b, path = b[unix.SizeofNlAttr:size], path[1:]
		default:
			b = b[min((size+3)&^3, len(b)):]
		}
	}
	return b
}

func bigEndian(b []byte) (n uint32) {
	for _, digit := range b {
		n = n<<8 | uint32(digit)
	}
	return n
}

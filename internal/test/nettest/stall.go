package nettest

import (
	"math"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/testenv"
)

// Stall holds the UDP packets that arrive at l, after the first 1600 bytes, until
// release is called or the test ends. None is lost. A held packet still counts
// against its sender, so a kernel socket or an AF_XDP socket at the other end
// runs out of room, as behind a paused NIC. l itself must have no XDP program.
func Stall(t testing.TB, l *testenv.Link) (release func()) {
	t.Helper()
	h := l.Host.Netlink()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "hold-" + l.Name
	hold := &netlink.Ifb{LinkAttrs: attrs}
	Check(t, h.LinkAdd(hold))
	Check(t, h.LinkSetUp(hold))
	Check(t, shape(l.Host, hold.Index, 1, 1600))

	ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: l.Index, Parent: netlink.HANDLE_INGRESS}}
	Check(t, h.QdiscAdd(ingress))
	t.Cleanup(func() {
		Check(t, h.QdiscDel(ingress))
		Check(t, h.LinkDel(hold))
	})
	for protocol, isUDP := range map[uint16]netlink.TcU32Key{
		unix.ETH_P_IP:   {Off: 8, Mask: 0xff << 16, Val: unix.IPPROTO_UDP << 16},
		unix.ETH_P_IPV6: {Off: 4, Mask: 0xff << 8, Val: unix.IPPROTO_UDP << 8},
	} {
		Check(t, h.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: l.Index, Parent: netlink.MakeHandle(0xffff, 0), Protocol: protocol},
			Sel:         &netlink.TcU32Sel{Flags: netlink.TC_U32_TERMINAL, Keys: []netlink.TcU32Key{isUDP}},
			Actions:     []netlink.Action{netlink.NewMirredAction(hold.Index)},
		}))
	}

	nudge := NewTap(t, &testenv.Link{Host: l.Host, Index: hold.Index})
	return sync.OnceFunc(func() {
		Check(t, shape(l.Host, hold.Index, math.MaxUint32, 1<<28))
		// A new rate counts from the next packet. The ifb discards this one.
		nudge.Inject(make([]byte, 64))
	})
}

// shape sets a token bucket, in bytes. It builds its own request: package netlink
// gives the burst as a time, which the kernel caps at four seconds.
func shape(h *testenv.Host, index int, perSecond, burst uint32) error {
	const ethernet = 1
	parameters := nl.TcTbfQopt{Rate: nl.TcRateSpec{Rate: perSecond, Linklayer: ethernet}, Limit: 1 << 28}
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_TBF_PARMS, parameters.Serialize())
	options.AddRtAttr(nl.TCA_TBF_BURST, nl.Uint32Attr(burst))

	req := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	req.AddData(&nl.TcMsg{Ifindex: int32(index), Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT})
	req.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("tbf")))
	req.AddData(options)
	return h.Do(func() error {
		_, err := req.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
}

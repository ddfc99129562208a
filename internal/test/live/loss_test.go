package live

import (
	"errors"
	"net"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The model lets a transmitted datagram miss the peer only if the interface
// counted a drop for it. The kernel has two ways to lose one without that, and
// this file keeps the test out of both:
//
//   - A link that fails, or a neighbour entry that is deleted, takes with it the
//     datagrams that wait for the next hop. No counter moves.
//   - While a link is failing, a GSO batch is dropped whole and counts as one.

// unexplained is the number of transmitted datagrams that have not reached the
// peer, less the interface's drops that no completion has claimed.
func (m *model) unexplained(t *rapid.T) uint64 {
	m.observe(t)
	s := m.e.Stats()
	arrived, claimed := uint64(0), uint64(0)
	for _, a := range m.bySeq {
		if a.arrived() && !a.unconfirmed() {
			arrived++
		}
		if a.droppedByInterface() {
			claimed++
		}
	}
	absent, drops := s.Transmitted-min(s.Transmitted, arrived), nettest.TxDropped(m.run, m.pair.A)-m.earlierDrops
	// The rings hear of every drop, so only the kernel socket's can go unreported.
	return absent - min(absent, drops-min(drops, claimed), s.KernelSent)
}

// absent lists the datagrams that have neither arrived nor ended in an error.
func (m *model) absent() (seqs []uint64) {
	for _, a := range m.bySeq {
		if !a.arrived() && !a.failed() && !a.unconfirmed() {
			seqs = append(seqs, a.seq)
		}
	}
	return seqs
}

func (a *attempt) droppedByInterface() bool {
	if !a.failed() {
		return false
	}
	err := a.done.Err
	return errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOBUFS) && !strings.Contains(err.Error(), "next hop")
}

// accountForLoss fails unless every transmitted datagram has arrived or was
// counted as dropped. Without a carrier some may still wait for the next hop,
// and it returns false if so.
func (m *model) accountForLoss(t *rapid.T) bool {
	if !m.hasCarrier(m.pair.A) {
		return m.unexplained(t) == 0
	}
	// An answer from the next hop releases what waits for it.
	hw, err := m.pair.B.MAC()
	check(m.run, err)
	check(m.run, m.pair.A.Host.Netlink().NeighSet(&netlink.Neigh{
		LinkIndex: m.pair.A.Index, IP: m.to.Addr().AsSlice(), HardwareAddr: hw, State: netlink.NUD_REACHABLE,
	}))
	for end := time.Now().Add(nettest.Patience); m.unexplained(t) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("%d datagrams count as transmitted, and reached neither the peer nor a drop counter; absent are the seqs %v; the interface dropped %d; %+v, %+v",
				m.unexplained(t), m.absent(), nettest.TxDropped(m.run, m.pair.A)-m.earlierDrops, m.e.Stats(), m.e.Info())
		}
	}
	return true
}

// readyForFault reports whether the link or the neighbour entry can now be taken
// away without a loss that the kernel does not count.
func (m *model) readyForFault(t *rapid.T) bool {
	// Otherwise the timer may send a GSO batch while the link is failing. After a
	// detach, the endpoint can move to the kernel path at any moment.
	if m.flushesByTimer && (m.detached || m.e.Info().Path == dgram.PathKernel) {
		m.e.Flush()
	}
	return m.accountForLoss(t)
}

// takeDown sets either end down, and waits until the kernel has acted on that.
func (m *model) takeDown(l *testenv.Link) {
	check(m.run, l.Down())
	nettest.Until(m.run, "the carrier to go", func() bool { return !m.hasCarrier(m.pair.A) })
}

func (m *model) hasCarrier(l *testenv.Link) bool {
	dev, err := l.Host.Netlink().LinkByIndex(l.Index)
	check(m.run, err)
	return dev.Attrs().Flags&net.FlagRunning != 0
}

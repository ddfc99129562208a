package fastpath_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/xdp"
)

// atFullRing is what a driver does with a frame for a full RX ring, if the UMEM
// was bound with XDP_USE_NEED_WAKEUP. Without that flag all drop it and go on.
type atFullRing int

const (
	goesOn     atFullRing = iota // igb, mlx5
	endsPoll                     // i40e, ice
	keepsFrame                   // ixgbe, which meets the same frame in its next poll
)

// manners are the ways in which zero-copy drivers differ.
type manners struct {
	ring       int // the frames that the hardware's RX ring holds
	atFullRing atFullRing
	// A frame completes lateness after it left, together with the rest of its batch.
	lateness time.Duration
	batch    int
}

const (
	pollBudget = 64
	wireRate   = 15e6 // frames a second
	headerSize = 42
)

// simulated is a zero-copy driver of one queue. The sockets are real, and bound in
// copy mode to a veth that carries none of their traffic. The driver takes the
// kernel's part on their rings, in a time of its own.
type simulated struct {
	fastpath.Linux
	manners
	onAttach, onBind func() error
	deferred         bool // its interrupts are
	upper            int  // an interface whose ports count as the driver's, since a veth can have none

	mu       sync.Mutex
	traits   nic.Traits
	attaches int
	umem     *xdp.UMEM
	mode     xdp.Mode

	newest   *xdp.Ring[xdp.Desc]            // the RX ring that was opened last
	steered  map[uint16]*xdp.Ring[xdp.Desc] // by port
	recycled []uint64                       // frames that the driver may use again
	posted   []uint64                       // empty frames in the hardware's ring
	arrived  []xdp.Desc                     // full ones
	missed   int                            // frames that found the hardware's ring empty
	passed   int                            // frames that went to the kernel
	short    int                            // polls that could not fill the ring: each spins, or needs a wakeup

	txDescs int // the kernel's array for a batch, which the first TX ring sizes

	interrupts int // that kicks have raised

	now      float64 // seconds
	inFlight []departure
	sent     [][]byte // payloads, as they were at their completion
}

type departure struct {
	xdp.Desc
	due float64
}

func simulate(t *testing.T, m manners) *simulated {
	s := &simulated{manners: m, steered: map[uint16]*xdp.Ring[xdp.Desc]{}, traits: nic.Traits{
		Driver: nic.Driver{Name: "simulated", RX: 1, TX: 1, MaxRX: 1, MaxTX: 1, RxRing: m.ring},
		Native: nic.Yes, ZeroCopy: nic.Yes, Node: -1,
	}}
	fastpath.Simulate(t, s)
	return s
}

// locked runs fn while no call of the library is in the driver.
func (s *simulated) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *simulated) Inspect(string) nic.Driver { return s.Describe("", 0).Driver }

func (s *simulated) Describe(string, int) (t nic.Traits) {
	s.locked(func() { t = s.traits })
	return t
}

func (s *simulated) Lower(h *host.Host, index int) string { return h.Lower(cmp.Or(s.upper, index)) }

func (s *simulated) Deferred(string, [6]byte) bool { return s.deferred }

func (s *simulated) Attach(request func() error) error {
	s.locked(func() { s.attaches++ })
	if s.onAttach != nil {
		if err := s.onAttach(); err != nil {
			return err
		}
	}
	return request()
}

func (s *simulated) Bind(u *xdp.UMEM, index, queue int, m xdp.Mode) error {
	if s.onBind != nil {
		if err := s.onBind(); err != nil {
			return err
		}
	}
	s.locked(func() { s.umem, s.mode = u, m })
	m.ZeroCopy = false
	return u.Bind(index, queue, m)
}

func (s *simulated) OpenRX(u *xdp.UMEM, size int) (*xdp.Socket, error) {
	socket, err := u.OpenRX(size)
	if err == nil {
		s.locked(func() { s.newest = socket.Ring })
	}
	return socket, err
}

func (s *simulated) OpenTX(u *xdp.UMEM, size int) (*xdp.Socket, error) {
	socket, err := u.OpenTX(size)
	if err == nil {
		s.locked(func() { s.txDescs = cmp.Or(s.txDescs, size) })
	}
	return socket, err
}

// steer gives a port's frames to the endpoint that was opened last.
func (s *simulated) steer(port uint16) { s.locked(func() { s.steered[port] = s.newest }) }

// receive is a burst from the wire, and the polls of the interrupt that follows.
func (s *simulated) receive(from netip.AddrPort, to ...netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.post()
	for _, dst := range to {
		if len(s.posted) == 0 {
			s.missed++
			continue
		}
		header, addr := packet.NewHeader(packet.Flow{Src: from, Dst: dst, TTL: 64}), s.posted[0]&^4095+256
		s.posted = s.posted[1:]
		s.arrived = append(s.arrived, xdp.Desc{Addr: addr, Len: uint32(header.Put(s.umem.Mem[addr:], []byte("payload"), 0))})
	}
	for again := true; again; {
		again = s.poll() == pollBudget
		s.post()
	}
}

// poll returns how many frames it dealt with.
func (s *simulated) poll() (n int) {
	for ; n < pollBudget && len(s.arrived) > 0; n++ {
		d := s.arrived[0]
		ring := s.steered[binary.BigEndian.Uint16(s.umem.Mem[d.Addr+headerSize-6:])]
		full := ring != nil && ring.Produced()-ring.Consumed() == ring.Size()
		stops := full && !s.mode.NoWakeup && s.atFullRing != goesOn
		if stops && s.atFullRing == keepsFrame {
			break
		}
		switch s.arrived = s.arrived[1:]; {
		case ring == nil:
			s.passed++
			fallthrough
		case full:
			s.recycled = append(s.recycled, d.Addr)
		default:
			*ring.At(ring.Produced()) = d
			ring.Publish(ring.Produced() + 1)
		}
		if stops {
			break
		}
	}
	return n
}

// post fills the hardware's ring.
func (s *simulated) post() {
	for fill := s.umem.Fill; len(s.posted)+len(s.arrived) < s.ring; {
		switch at := fill.Consumed(); {
		case len(s.recycled) > 0:
			s.posted, s.recycled = append(s.posted, s.recycled[0]), s.recycled[1:]
		case at != fill.Produced():
			s.posted = append(s.posted, *fill.At(at))
			fill.Release(at + 1)
		default:
			s.short++
			return
		}
	}
}

// Kick sends at the wire's rate. Time passes in no other way, unless the sender is
// out of frames and has to wait.
func (s *simulated) Kick(socket *xdp.Socket) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefers, _ := unix.GetsockoptInt(socket.FD(), unix.SOL_SOCKET, unix.SO_PREFER_BUSY_POLL); prefers == 0 {
		s.interrupts++
	}
	tx := socket.Ring
	for at := tx.Consumed(); at != tx.Produced(); at++ {
		s.now += 1 / wireRate
		s.inFlight = append(s.inFlight, departure{*tx.At(at), s.now + s.lateness.Seconds()})
		tx.Release(at + 1)
	}
	if len(s.inFlight) == int(tx.Size()) {
		s.now = max(s.now, s.inFlight[s.batch-1].due)
	}
	for len(s.inFlight) >= s.batch && s.inFlight[s.batch-1].due <= s.now {
		s.complete(s.batch)
	}
	return nil
}

func (s *simulated) complete(n int) {
	ring := s.umem.Completion
	for _, d := range s.inFlight[:n] {
		s.sent = append(s.sent, bytes.Clone(s.umem.Mem[d.Addr:][headerSize:d.Len]))
		*ring.At(ring.Produced()) = d.Addr
		ring.Publish(ring.Produced() + 1)
	}
	s.inFlight = s.inFlight[n:]
}

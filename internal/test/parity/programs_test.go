package parity

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

var programs = flag.Uint64("programs", 8, "how many random programs to run, each with its number as the seed")

func TestRandomProgramsSeeWhatTheyDoOnASocket(t *testing.T) {
	t.Parallel()
	for seed := range *programs {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			want, got := newPlayer(t, seed, false).play(), newPlayer(t, seed, true).play()
			for flow := range want {
				for i, line := range want[flow] {
					if i == len(got[flow]) || got[flow][i] != line {
						t.Fatalf("line %d of list %d: a socket has\n%q\nand the endpoint\n%q", i, flow, upTo(want[flow][i:], 4), upTo(got[flow][i:], 4))
					}
				}
			}
		})
	}
}

func upTo(lines []string, n int) []string { return lines[:min(n, len(lines))] }

const peerFlows = 3

// lists are what a program saw: for each flow what it read, then for each what the peer
// read, and last the control messages of its reads. Only one flow's order is promised.
type lists [2*peerFlows + 1][]string

// player runs one random program on a socket or on an endpoint.
type player struct {
	subject
	random   *rand.Rand
	peers    [peerFlows]*net.UDPConn
	arriving sync.WaitGroup
	numbered uint32
	unread   int
	unfilter func()
	saw      lists
}

func newPlayer(t *testing.T, seed uint64, fast bool) *player {
	// The seed's low bits give every mix of these within eight programs.
	f, queues, ring := []nettest.Family{nettest.IPv4, nettest.IPv6}[seed&1], []int{1, 4}[seed>>1&1], []int{64, 0}[seed>>2&1]
	pair := nettest.Pair(t, testenv.Options{Queues: queues})
	p := &player{subject: subject{t: t, pair: pair, family: f, at: f.Addr(pair.A, 7)}, random: rand.New(rand.NewPCG(seed, 0))}
	// The link must lose nothing: not at a detach, and not to a receiver that is behind. With TSO,
	// veth would use a backlog for each CPU while it has no program, and so reorder for a socket too.
	nettest.KeepPolling(t, pair.A)
	nettest.Shell(t, pair.B.Host, "ethtool -K veth0 tso off; tc qdisc add dev veth0 root pfifo limit 10000")
	if fast {
		p.rings = dgramtest.Listen(t, pair.A.Host, dgram.Config{Interface: pair.A.Name, RxRing: ring, Endpoints: 1}, p.at)
		p.socket = p.rings
		check(t, p.SetReadBuffer(32<<20))
	} else {
		p.socket = nettest.ListenUDP(t, pair.A.Host, p.at)
	}
	for i := range p.peers {
		p.peers[i] = nettest.DialUDP(t, pair.B.Host, p.at)
		for _, o := range [][2]int{{unix.IP_RECVTTL, unix.IPV6_RECVHOPLIMIT}, {unix.IP_RECVTOS, unix.IPV6_RECVTCLASS}} {
			setOption(t, p.peers[i], pick(&p.subject, unix.SOL_IP, unix.SOL_IPV6), pick(&p.subject, o[0], o[1]), 1)
		}
	}
	return p
}

func (p *player) play() lists {
	const steps = 120
	p.stayOnOneCPU()
	defer p.arriving.Wait()
	actions := []func(){p.burst, p.burst, p.burst, p.burst, p.readSome, p.readSome, p.readSome, p.write, p.write, p.changeOption, p.pause, p.move}
	for step := range steps {
		if step%20 == 0 {
			p.regainRings()
		}
		actions[p.random.IntN(len(actions))]()
	}
	p.read(p.unread)
	p.check(p.SetReadDeadline(time.Now().Add(brief)))
	if n, err := p.Read(make([]byte, 4)); err == nil {
		p.t.Errorf("%T read %d bytes that nobody sent", p.socket, n)
	}
	return p.saw
}

// stayOnOneCPU keeps the peer's veth, which has a backlog for each, from reordering what is
// written. The thread ends with the test.
func (p *player) stayOnOneCPU() {
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	p.check(unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	p.check(unix.SchedSetaffinity(0, &one))
}

// datagrams returns numbered payloads, of which some need fragments.
func (p *player) datagrams(most int) (all [][]byte) {
	rarity := []int{4, 30, 1000}[p.random.IntN(3)]
	for range 1 + p.random.IntN(most) {
		size := p.random.IntN(300)
		if p.random.IntN(rarity) == 0 {
			size = []int{0, p.family.MaxPayload(1500), p.family.MaxPayload(1500) + 1, 4000}[p.random.IntN(4)]
		}
		p.numbered++
		all = append(all, bytes.Repeat(binary.BigEndian.AppendUint32(nil, p.numbered), size/4+1)[:size])
	}
	return all
}

func summary(payload []byte) string {
	return fmt.Sprintf("%x…%x, %d bytes", payload[:min(4, len(payload))], payload[max(0, len(payload)-4):], len(payload))
}

// burst arrives while the next steps run.
func (p *player) burst() {
	p.arriving.Wait()
	all := p.datagrams(200)
	from := make([]*net.UDPConn, len(all))
	for i := range from {
		from[i] = p.peers[p.random.IntN(peerFlows)]
	}
	p.unread += len(all)
	p.arriving.Go(func() {
		for i, payload := range all {
			if _, err := from[i].Write(payload); err != nil {
				p.t.Error(err)
			}
		}
	})
}

func (p *player) readSome() { p.read(min(p.unread, p.random.IntN(400))) }

func (p *player) read(count int) {
	p.unread -= count
	buf, oob := make([]byte, 5000), make([]byte, 128)
	p.check(p.SetReadDeadline(time.Now().Add(nettest.Patience)))
	for i := range count {
		n, oobn, _, from, err := p.ReadMsgUDPAddrPort(buf, oob)
		if err != nil {
			p.t.Fatalf("%T, with %d datagrams to come: %v", p.socket, p.unread+count-i, err)
		}
		flow := slices.IndexFunc(p.peers[:], func(c *net.UDPConn) bool { return nettest.AddrPort(c.LocalAddr()) == from })
		p.saw[flow] = append(p.saw[flow], summary(buf[:n]))
		p.saw[2*peerFlows] = append(p.saw[2*peerFlows], fmt.Sprintf("%x", oob[:oobn]))
	}
}

func (p *player) write() {
	flow, all := p.random.IntN(peerFlows), p.datagrams(40)
	peer, buf, oob := p.peers[flow], make([]byte, 5000), make([]byte, 128)
	for _, payload := range all {
		_, err := p.WriteTo(payload, peer.LocalAddr())
		p.check(err)
	}
	p.check(peer.SetReadDeadline(time.Now().Add(nettest.Patience)))
	for range all {
		n, oobn, _, _, err := peer.ReadMsgUDP(buf, oob)
		p.check(err)
		p.saw[peerFlows+flow] = append(p.saw[peerFlows+flow], fmt.Sprintf("%s with %x", summary(buf[:n]), oob[:oobn]))
	}
}

func (p *player) changeOption() {
	value, option := p.random.IntN(64), p.random.IntN(4)
	if option >= 2 && value&1 == 1 { // only what arrives later is sure to have a new control message
		p.read(p.unread)
	}
	switch option {
	case 0:
		p.setIP(unix.IP_TTL, unix.IPV6_UNICAST_HOPS, 1+value)
	case 1:
		p.setIP(unix.IP_TOS, unix.IPV6_TCLASS, value<<2)
	case 2:
		p.setIP(unix.IP_RECVTTL, unix.IPV6_RECVHOPLIMIT, value&1)
	default:
		p.setIP(unix.IP_RECVTOS, unix.IPV6_RECVTCLASS, value&1)
	}
}

func (p *player) pause() { time.Sleep(time.Duration(p.random.IntN(5000)) * time.Microsecond) }

// move takes an endpoint off its rings or back, and means nothing to a socket.
func (p *player) move() {
	switch on := p.random.IntN(2); p.random.IntN(4) {
	case 0: // the socket receives
		p.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, on)
	case 1: // and sends
		p.set(unix.SOL_SOCKET, unix.SO_DONTROUTE, on)
	case 2:
		p.filterSources(on == 1)
	default:
		if p.rings != nil && nettest.Attached(p.t, p.pair.A) {
			nettest.Detach(p.t, p.pair.A)
		}
	}
}

func (p *player) filterSources(on bool) {
	if on && p.unfilter == nil {
		p.unfilter = nettest.FilterSources(p.t, p.pair.A.Host)
	} else if !on && p.unfilter != nil {
		p.unfilter()
		p.unfilter = nil
	}
}

// regainRings undoes every move, and shows that the rings carry both ways.
func (p *player) regainRings() {
	p.set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
	p.set(unix.SOL_SOCKET, unix.SO_DONTROUTE, 0)
	p.filterSources(false)
	if p.rings != nil {
		p.check(p.rings.Attach(p.t.Context(), p.pair.A.Name))
		awaitRings(p.t, p.rings)
	}
	if p.random.IntN(2) == 0 && p.numbered > 0 {
		return // with a backlog on either lane
	}
	p.read(p.unread)
	peer := p.peers[0]
	nettest.Until(p.t, "a round trip on the rings", func() bool {
		before := nettest.Counters(p.t, p.pair.A.Host)
		_, err := peer.Write(nil)
		p.check(err)
		nettest.Read(p.t, p.socket)
		_, err = p.WriteTo(nil, peer.LocalAddr())
		p.check(err)
		nettest.Read(p.t, peer)
		return p.rings == nil || nettest.Counters(p.t, p.pair.A.Host) == before
	})
}

package parity

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// role is the application's part. A round is a question and its answer.
type role int

const (
	server role = iota // listens and answers
	client             // dials and asks
	sender             // listens and asks
)

// reach is how far a round gets.
type reach int

const (
	answered reach = iota
	heard          // the answer is lost
	blocked        // the question is lost
	refused        // an ICMP error comes back
)

// way says which directions the rings must carry. The socket must carry the others.
type way int

const (
	rings    way = iota
	ringsIn      // only what is received
	ringsOut     // only what is sent
	kernel
	anyWay // the design promises nothing
)

// outcome is what a set-up should come to. The socket is held to its reach too, so
// that a set-up without effect fails.
type outcome struct {
	reach reach
	way   way
	shows string // a part of the transcript
	// path, unless it is PathAuto, is what Info must come to say, with reason in its Reason.
	path   dgram.Path
	reason string
}

// talk is an application and its peer.
type talk struct {
	*world
	role      role
	app, peer conn
	to        netip.AddrPort // where the questions go
	payload   []byte
	buf       []byte
}

func (w *world) talk(s setup, open opener) *talk {
	w.t.Helper()
	local, peer := w.address(cmp.Or(s.local, "A:7001")), w.address(cmp.Or(s.peer, "B:9000"))
	k := &talk{world: w, role: s.role, to: peer, payload: bytes.Repeat([]byte("parity!"), 500)[:cmp.Or(s.size, 33)], buf: make([]byte, 4096)}
	if s.role == server {
		k.to = local
	}
	if s.to != "" {
		k.to = w.address(s.to)
	}
	k.peer = nettest.ListenUDP(w.t, w.b, peer)
	if s.role == client {
		k.app = open(w, local, k.to)
	} else {
		k.app = open(w, local, netip.AddrPort{})
	}
	return k
}

// transcript counts what happened, line by line.
type transcript map[string]int

func (tr transcript) note(format string, args ...any) { tr[fmt.Sprintf(format, args...)]++ }

func (tr transcript) String() string {
	var text strings.Builder
	for _, line := range slices.Sorted(maps.Keys(tr)) {
		fmt.Fprintf(&text, "%4d× %s\n", tr[line], line)
	}
	return text.String()
}

// cause is the part of an error that a program can act on.
func cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}

func (k *talk) who(c conn) string {
	if c == k.app {
		return "application"
	}
	return "peer"
}

func (k *talk) send(tr transcript, c conn, to netip.AddrPort) {
	var err error
	if c == k.app && k.role == client {
		_, err = c.Write(k.payload)
	} else {
		_, err = c.WriteToUDPAddrPort(k.payload, to)
	}
	if err != nil {
		tr.note("%s cannot send: %s", k.who(c), cause(err))
	}
}

// receive returns the source, which is invalid if nothing came.
func (k *talk) receive(tr transcript, c conn, wait time.Duration) netip.AddrPort {
	check(k.t, c.SetReadDeadline(time.Now().Add(wait)))
	n, from, err := c.ReadFromUDPAddrPort(k.buf)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
	case err != nil:
		tr.note("%s cannot receive: %s", k.who(c), cause(err))
	default:
		// An endpoint's addresses are never IPv4-mapped, as docs/firewall.md says.
		from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
		tr.note("%s got %d bytes (%08x) from %v", k.who(c), n, crc32.ChecksumIEEE(k.buf[:n]), from)
		return from
	}
	return netip.AddrPort{}
}

const (
	rounds = 16
	// brief is the wait for what should not come. If it comes later, a later read has it.
	brief = time.Millisecond
	quiet = 20 * time.Millisecond
)

// rounds plays n rounds, and waits up to patience for what should come. It reports
// whether all of that came.
func (k *talk) rounds(n int, r reach, patience time.Duration) (tr transcript, complete bool) {
	asker, answerer := k.app, k.peer
	if k.role == server {
		asker, answerer = k.peer, k.app
	}
	tr = transcript{}
	await := func(c conn, due bool) (from netip.AddrPort, ok bool) {
		if !due {
			return k.receive(tr, c, brief), true
		}
		from = k.receive(tr, c, patience)
		return from, from.IsValid() || r == refused
	}
	for complete = true; n > 0 && complete; n-- {
		k.send(tr, asker, k.to)
		var from netip.AddrPort
		if from, complete = await(answerer, r == answered || r == heard); from.IsValid() {
			k.send(tr, answerer, from)
		}
		if complete {
			_, complete = await(asker, r == answered || r == refused)
		}
	}
	wait := quiet
	if r == answered {
		wait = brief
	}
	for more := true; more; {
		more = k.receive(tr, answerer, wait).IsValid() || k.receive(tr, asker, brief).IsValid()
	}
	k.wire(tr)
	return tr, complete
}

// wire notes every header field of the UDP frames that the host under test has sent.
// It leaves out what the kernel draws from a secret: the identification, and the
// flow label but for whether it is set.
func (w *world) wire(tr transcript) {
	const ip = 14 // the header's offset
	for i, tap := range w.taps {
		for _, frame := range tap.Frames() {
			switch kind := layers.EthernetType(binary.BigEndian.Uint16(frame[12:])); {
			case kind == layers.EthernetTypeIPv4 && frame[ip+9] == syscall.IPPROTO_UDP:
				clear(frame[ip+4 : ip+6])
				clear(frame[ip+10 : ip+12]) // the checksum covers it, and the peer's kernel has checked that
			case kind == layers.EthernetTypeIPv6 && (frame[ip+6] == syscall.IPPROTO_UDP || frame[ip+6] == syscall.IPPROTO_FRAGMENT):
				const labelBits = 1<<20 - 1
				word := binary.BigEndian.Uint32(frame[ip:])
				binary.BigEndian.PutUint32(frame[ip:], word&^labelBits|min(word&labelBits, 1))
				if frame[ip+6] == syscall.IPPROTO_FRAGMENT {
					clear(frame[ip+44 : ip+48])
				}
			default:
				continue
			}
			var fields []string
			for _, l := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
				fields = append(fields, gopacket.LayerString(l))
			}
			tr.note("on veth%d, %d bytes (%08x): %s", i, len(frame), crc32.ChecksumIEEE(frame), strings.Join(fields, " "))
		}
	}
}

// reference plays the rounds on a socket, and checks that the set-up does what it claims.
func (k *talk) reference(o outcome) transcript {
	k.t.Helper()
	tr, complete := k.rounds(rounds, o.reach, nettest.Patience)
	got := map[reach]int{answered: 2, heard: 1}[o.reach]
	if text := tr.String(); !complete || strings.Count(text, " got ") != got || !strings.Contains(text, o.shows) {
		k.t.Fatalf("the set-up is wrong: want %+v, and a socket has\n%v", o, tr)
	}
	return tr
}

// matches plays the rounds until the host's UDP counters show the way that o
// names. Each time, the transcript must be the socket's.
func (k *talk) matches(want transcript, o outcome) {
	k.t.Helper()
	if e, ok := k.app.(*dgram.Endpoint); ok && o.path != dgram.PathAuto {
		nettest.Until(k.t, fmt.Sprintf("Info to say %v and %q", o.path, o.reason), func() bool {
			info := e.Info()
			return info.Path == o.path && strings.Contains(info.Reason, o.reason)
		})
	}
	for end := time.Now().Add(nettest.Patience / 2); ; {
		before := nettest.Counters(k.t, k.a)
		if got, _ := k.rounds(rounds, o.reach, nettest.Patience/2); !maps.Equal(got, want) {
			k.t.Fatalf("a socket has\n%vand the endpoint has\n%v%s", want, got, k.info())
		}
		if o.reach != answered || o.way == anyWay {
			return
		}
		after := nettest.Counters(k.t, k.a)
		in, out := after.InDatagrams-before.InDatagrams, after.OutDatagrams-before.OutDatagrams
		wanted := map[way][2]uint64{rings: {0, 0}, ringsIn: {0, rounds}, ringsOut: {rounds, 0}, kernel: {rounds, rounds}}[o.way]
		if [2]uint64{in, out} == wanted {
			return
		}
		if in < wanted[0] || out < wanted[1] || time.Now().After(end) {
			k.t.Fatalf("of %d rounds the kernel received %d and sent %d, want %v; %s", rounds, in, out, wanted, k.info())
		}
	}
}

// follows waits until the endpoint has taken in a change, so that single rounds
// are the socket's.
func (k *talk) follows(want transcript, r reach, within time.Duration) {
	k.t.Helper()
	one := transcript{}
	for line, n := range want {
		one[line] = n / rounds
	}
	for same, end := 0, time.Now().Add(within); same < 3; {
		late := time.Now().After(end)
		if got, _ := k.rounds(1, r, 10*quiet); maps.Equal(got, one) {
			same++
		} else if same = 0; late {
			k.t.Fatalf("%v after the change a socket has\n%vand the endpoint has\n%v%s", within, one, got, k.info())
		}
	}
}

func (k *talk) info() string {
	if e, ok := k.app.(*dgram.Endpoint); ok {
		return fmt.Sprintf("%+v", e.Info())
	}
	return ""
}

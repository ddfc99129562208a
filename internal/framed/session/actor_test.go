package session

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// actor is one end of a recorded conversation, and its link.
type actor struct {
	*Session
	t           *testing.T
	peerAddr    netip.AddrPort
	now         time.Duration
	completions *cq.Queue
	sent        [][]byte // and not yet looked at
	lastID      uint64
	unreported  []uint64 // the IDs that await Transmitted
}

func (a *actor) PayloadLimit(netip.AddrPort) int { return 80 }

func (a *actor) Send(packet []byte, _ layer.Dest, flags layer.Flags) (uint64, error) {
	a.sent = append(a.sent, slices.Clone(packet))
	a.lastID++
	if flags&layer.TransmitComplete != 0 {
		a.unreported = append(a.unreported, a.lastID)
	}
	return a.lastID, nil
}

// newActor returns the "caller" or the "listener".
func newActor(t *testing.T, role string) *actor {
	a := &actor{t: t, peerAddr: addrs[0], completions: cq.New(64)}
	if role == "caller" {
		a.peerAddr = addrs[1]
	}
	a.Session = New(Config{
		Link: a, Completions: a.completions, Now: func() time.Duration { return a.now },
		Seed: [32]byte{role[0]}, ConfirmTimeout: time.Second, MaxDelay: -1, Pack: true,
	})
	return a
}

var recordedFlags = map[string]layer.Flags{
	"plain": 0, "more": layer.More, "delivery": layer.DeliveryComplete, "commit": layer.CommitComplete,
}

// act does what the application did, and returns what it saw, if anything.
func (a *actor) act(verb string, args []string) (saw string) {
	var err error
	switch verb {
	case "connect":
		a.Connect(a.peerAddr)
	case "send":
		var flags layer.Flags
		for name := range strings.SplitSeq(args[0], "+") {
			flags |= recordedFlags[name]
		}
		_, err = a.Session.Send([]byte(strings.Join(args[1:], " ")), netip.Addr{}, 0, flags)
	case "read":
		saw = a.readAll()
	case "commit":
		var seq uint64
		if seq, err = strconv.ParseUint(args[0], 10, 64); err == nil {
			err = a.Commit(seq)
		}
	case "completions":
		saw = a.completed()
	case "closewrite":
		a.CloseWrite()
	case "close", "abort":
		a.Leave(verb == "abort")
	case "wait":
		var d time.Duration
		d, err = time.ParseDuration(args[0])
		a.now += d
		a.Tick()
	default:
		err = errors.New("unknown verb")
	}
	if err != nil {
		a.t.Fatalf("%s %q: %v", verb, args, err)
	}
	a.report()
	return saw
}

func (a *actor) hear(packet []byte) {
	a.Input(&layer.Message{Data: packet, Peer: a.peerAddr}, true)
	a.report()
}

// report tells the session that its packets have left through a kernel socket, where
// padding would pay.
func (a *actor) report() {
	for len(a.unreported) > 0 {
		id := a.unreported[0]
		a.unreported = a.unreported[1:]
		a.Transmitted(id, nil, true)
	}
}

func (a *actor) readAll() string {
	var got []string
	for a.Readable() {
		b, err := a.Take(64)
		if err != nil {
			end := "reset"
			if errors.Is(err, io.EOF) {
				end = "EOF"
			} else if !errors.Is(err, syscall.ECONNRESET) {
				end = err.Error()
			}
			return strings.Join(append(got, end), " ")
		}
		for _, m := range b.Messages {
			got = append(got, fmt.Sprintf("%d:%s", m.Seq, m.Data))
		}
		a.Return(b)
	}
	return strings.Join(got, " ")
}

func (a *actor) completed() string {
	var got []string
	a.completions.Take(64, func(_ int, c cq.Entry) {
		if c.Err != nil {
			a.t.Errorf("message %d: %v", c.Seq, c.Err)
		}
		got = append(got, strconv.FormatUint(c.Seq, 10))
	})
	return strings.Join(got, " ")
}

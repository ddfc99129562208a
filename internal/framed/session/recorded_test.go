package session

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// Today's session takes each end's place in turn, against the other's recorded packets.
// If this fails, the wire format has changed: the recordings must stay as they are.
func TestRecordedConversations(t *testing.T) {
	for _, name := range []string{"format1-close", "format1-abort"} {
		text, err := os.ReadFile("testdata/" + name + ".txt")
		nettest.Check(t, err)
		for _, role := range []string{"caller", "listener"} {
			t.Run(name+"/"+role, func(t *testing.T) {
				r := replay{actor: newActor(t, role), role: role}
				for line := range strings.Lines(string(text)) {
					if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
						r.step(line)
					}
				}
				if r.matched == 0 || len(r.sent) > 0 {
					t.Errorf("it sent %d of the recorded packets, and then %x", r.matched, r.sent)
				}
			})
		}
	}
}

// replay holds an actor to its part in a recording.
type replay struct {
	*actor
	role    string
	matched int
	// The cookie comes from the listener's secret, so today's replaces the recorded one.
	recordedCookie, cookie []byte
}

func (r *replay) step(line string) {
	action, want, _ := strings.Cut(line, " => ")
	fields := strings.Fields(action)
	mine, verb, args := fields[0] == r.role, fields[1], fields[2:]
	switch {
	case verb == "packet" && mine:
		r.expectPacket(r.decode(args))
	case verb == "packet":
		r.hear(r.decode(args))
	case !mine:
	case verb == "id":
		r.id = binary.BigEndian.Uint32(r.decode(args))
	default:
		if len(r.sent) > 0 {
			r.t.Fatalf("before %q it also sent %x", line, r.sent)
		}
		if saw := r.act(verb, args); saw != want {
			r.t.Fatalf("%s: it saw %q", line, saw)
		}
	}
}

func (r *replay) decode(fields []string) []byte {
	b, err := hex.DecodeString(strings.Join(fields, ""))
	nettest.Check(r.t, err)
	if r.cookie != nil {
		return bytes.Replace(b, r.recordedCookie, r.cookie, 1)
	}
	return b
}

func (r *replay) expectPacket(want []byte) {
	p, err := wire.Parse(want)
	if err != nil || len(r.sent) == 0 {
		r.t.Fatalf("it did not send %x, which parses with error %v", want, err)
	}
	got := r.sent[0]
	r.sent = r.sent[1:]
	if p.Type == wire.Cookie && len(got) == len(want) {
		r.recordedCookie = slices.Clone(p.Body)
		r.cookie = got[wire.HeaderSize:]
		copy(p.Body, r.cookie)
	}
	if p.Type <= wire.Busy {
		wire.Offer(want, wire.Padding) // the recorded ends offer nothing, and so must get no padding
	}
	if !bytes.Equal(got, want) {
		r.t.Fatalf("it sent\n%x, want\n%x", got, want)
	}
	r.matched++
}

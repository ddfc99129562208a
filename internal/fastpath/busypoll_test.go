package fastpath_test

import (
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// The simulated driver's sockets are a veth's, which have no NAPI ID.
func TestBusyPollWithoutANAPIIDIsToldOf(t *testing.T) {
	for name, busyPoll := range map[string]bool{"set": true, "not set": false} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{ring: 64}), nettest.Pair(t, testenv.Options{})
			r := request(t, p.A, true)
			r.BusyPoll, r.Endpoints = busyPoll, 1
			lease, err := acquire(t, r)
			nettest.Check(t, err)
			if reason := lease.Shortcoming(); reason != "" {
				t.Errorf("before a frame could bring the ID: %s", reason)
			}
			s.steer(1001)
			s.receive(nettest.IPv4.Addr(p.B, 9), nettest.IPv4.Addr(p.A, 1001))
			if reason := lease.Shortcoming(); strings.Contains(reason, "BusyPoll") != busyPoll {
				t.Errorf("the shortcoming is %q", reason)
			}
		})
	}
}

func TestKicksRaiseNoInterruptThatWasDeferred(t *testing.T) {
	for name, c := range map[string]struct {
		driver                    string
		busyPoll, deferred, polls bool
	}{
		"deferred":           {"ice", true, true, true},
		"not deferred":       {"ice", true, false, false},
		"without BusyPoll":   {"ice", false, true, false},
		"another loop sends": {"gve", true, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, p := simulate(t, manners{ring: 64, batch: 1}), nettest.Pair(t, testenv.Options{})
			s.traits.Name, s.deferred = c.driver, c.deferred
			config := dgram.Config{Path: dgram.PathXDP, BusyPoll: c.busyPoll, Endpoints: 1}
			e := closed(t, dgramtest.Dial(t, p.A.Host, config, nettest.IPv4.Addr(p.B, 9)))
			_, err := e.Send([]byte("payload"), 0)
			nettest.Check(t, err)
			dgramtest.Settled(t, e)
			s.locked(func() {
				if len(s.sent) != 1 || (s.interrupts == 0) != c.polls {
					t.Errorf("the driver sent %d frames, after %d interrupts", len(s.sent), s.interrupts)
				}
			})
		})
	}
}

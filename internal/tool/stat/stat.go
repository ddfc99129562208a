// Package stat watches, from outside its process, the program and the endpoints on an interface.
package stat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/inspect"
)

// Sample is the state at the end of an interval, with the rates during it.
//
// The program counts for a VLAN on the parent, and for a bond its members are summed. An
// inspected endpoint has 5 s to answer. Its causes are read a moment apart, and may not
// add up. On a framed endpoint they count packets, and the totals messages.
type Sample struct {
	Time      time.Time  `json:"time"`
	Interface string     `json:"interface"`
	Attached  bool       `json:"attached"`
	Endpoints []Endpoint `json:"endpoints"`
	Passed    uint64     `json:"passed"` // packets that went to the kernel
	PassedPPS float64    `json:"passed_pps"`
	// SteeringUnknown says that this user may not read the program. Attached, Endpoints
	// and Passed then say nothing.
	SteeringUnknown bool             `json:"steering_unknown,omitempty"`
	Inspected       []inspect.Report `json:"inspected"`
}

// Endpoint is what is steered to one endpoint.
type Endpoint struct {
	Local         []netip.AddrPort `json:"local"`
	Peer          netip.AddrPort   `json:"peer,omitzero"`
	VLAN          uint16           `json:"vlan,omitzero"`
	Queues        int              `json:"queues"`
	DropsKnown    bool             `json:"drops_known"` // it is among Sample.Inspected
	Redirected    uint64           `json:"redirected"`
	RedirectedPPS float64          `json:"redirected_pps"`
}

// Watch yields a sample after each interval, until ctx ends or it yields an error.
// A program or an inspected endpoint must be there at the start; later they may come and go.
func Watch(ctx context.Context, name string, interval time.Duration) iter.Seq2[Sample, error] {
	return func(yield func(Sample, error) bool) {
		link, err := Find(ctx, name)
		if err != nil {
			yield(Sample{}, err)
			return
		}
		defer link.Close()
		before, err := read(ctx, link)
		if err == nil && len(before.inspected) == 0 {
			err = before.unread
		}
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for err == nil {
			select {
			case <-ctx.Done():
			case <-tick.C:
			}
			var after reading
			if after, err = read(ctx, link); err != nil {
				break
			}
			if ctx.Err() != nil || !yield(after.since(before, link.Name), nil) {
				return
			}
			before = after
		}
		yield(Sample{}, explain(link.Name, err))
	}
}

// reading is all that can be seen at one moment.
type reading struct {
	at        time.Time
	programs  map[int]bpf.Status // by interface, as a bond has one on each member
	unread    error              // why there is none
	inspected []inspect.Endpoint
}

func read(ctx context.Context, link *Interface) (r reading, err error) {
	r.programs = map[int]bpf.Status{}
	for _, device := range fastpath.HooksOf(link.host, link.Link) {
		switch status, err := bpf.Inspect(device.Index); {
		case err == nil:
			r.programs[device.Index] = status
		case errors.Is(err, os.ErrPermission):
			r.unread = err
		case errors.Is(err, bpf.ErrNotAttached):
			r.unread = cmp.Or(r.unread, err)
		default:
			return r, err
		}
	}
	if len(r.programs) > 0 {
		r.unread = nil
	}
	r.at = time.Now()
	r.inspected, err = link.Inspected(ctx, nil)
	return r, err
}

func (r reading) since(before reading, name string) Sample {
	s := Sample{Endpoints: []Endpoint{}}
	for _, index := range slices.Sorted(maps.Keys(r.programs)) {
		s.add(compare(before.programs[index], r.programs[index], r.at.Sub(before.at)))
	}
	s.Time, s.Interface, s.SteeringUnknown = r.at, name, errors.Is(r.unread, os.ErrPermission)
	s.Inspected = []inspect.Report{}
	for _, e := range r.inspected {
		s.Inspected = append(s.Inspected, e.Report)
	}
	for i, e := range s.Endpoints {
		s.Endpoints[i].DropsKnown = slices.ContainsFunc(s.Inspected, e.is)
	}
	return s
}

// add counts in the sample of one more program.
func (s *Sample) add(other Sample) {
	sum := func(a, b float64) float64 { return math.Round(10*(a+b)) / 10 }
	s.Attached = s.Attached || other.Attached
	s.Passed += other.Passed
	s.PassedPPS = sum(s.PassedPPS, other.PassedPPS)
	known := len(s.Endpoints)
	for _, e := range other.Endpoints {
		at := slices.IndexFunc(s.Endpoints[:known], func(old Endpoint) bool {
			return old.Peer == e.Peer && old.VLAN == e.VLAN && slices.Equal(old.Local, e.Local)
		})
		if at < 0 {
			s.Endpoints = append(s.Endpoints, e)
			continue
		}
		same := &s.Endpoints[at]
		same.Queues += e.Queues
		same.Redirected += e.Redirected
		same.RedirectedPPS = sum(same.RedirectedPPS, e.RedirectedPPS)
	}
}

// is reports whether r is of the endpoint that these rules steer to.
func (e Endpoint) is(r inspect.Report) bool {
	bound := r.Local.Addr().WithZone("")
	return len(r.Interfaces) > 0 && e.Peer.Port() == r.Peer.Port() && e.Peer.Addr() == r.Peer.Addr().WithZone("") &&
		slices.ContainsFunc(e.Local, func(steered netip.AddrPort) bool {
			return steered.Port() == r.Local.Port() && (bound.IsUnspecified() || bound == steered.Addr())
		})
}

func explain(name string, err error) error {
	switch {
	case errors.Is(err, bpf.ErrNotAttached):
		return fmt.Errorf("%s: %w: start an endpoint on it, or see `xdpfab doctor %s`", name, err, advice.Quote(name))
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%s: reading another process's program needs CAP_SYS_ADMIN: run this with sudo", name)
	}
	return fmt.Errorf("%s: %w", name, err)
}

func compare(before, after bpf.Status, elapsed time.Duration) Sample {
	if before.ID != after.ID {
		before = bpf.Status{}
	}
	rate := func(from, to uint64) float64 {
		if to >= from { // else the counter has restarted
			to -= from
		}
		return math.Round(10*float64(to)/elapsed.Seconds()) / 10
	}
	s := Sample{Attached: after.ID != 0, Endpoints: []Endpoint{}, Passed: after.Passed, PassedPPS: rate(before.Passed, after.Passed)}
	for i, r := range after.Rules {
		if i == 0 || r.Base != after.Rules[i-1].Base {
			n := after.Redirected[r.Base]
			s.Endpoints = append(s.Endpoints, Endpoint{
				Peer: r.Peer, VLAN: r.VLAN, Queues: r.Queues, Redirected: n, RedirectedPPS: rate(before.Redirected[r.Base], n),
			})
		}
		e := &s.Endpoints[len(s.Endpoints)-1]
		e.Local = append(e.Local, r.Local)
	}
	return s
}

// Package stat watches, from outside its process, the program on an interface.
package stat

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/netip"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/host"
)

// Sample is the state at the end of an interval, with the rates during it.
type Sample struct {
	Time      time.Time  `json:"time"`
	Interface string     `json:"interface"`
	Attached  bool       `json:"attached"`
	Endpoints []Endpoint `json:"endpoints"`
	Passed    uint64     `json:"passed"`
	PassedPPS float64    `json:"passed_pps"`
}

// Endpoint is what is steered to one endpoint.
type Endpoint struct {
	Local         []netip.AddrPort `json:"local"`
	Peer          netip.AddrPort   `json:"peer,omitzero"`
	VLAN          uint16           `json:"vlan,omitzero"`
	Queues        int              `json:"queues"`
	Redirected    uint64           `json:"redirected"`
	RedirectedPPS float64          `json:"redirected_pps"`
}

// Watch yields a sample after each interval, until ctx ends or it yields an
// error. A program must be there at the start; later it may come and go.
func Watch(ctx context.Context, name string, interval time.Duration) iter.Seq2[Sample, error] {
	return func(yield func(Sample, error) bool) {
		link, err := find(ctx, name)
		if err != nil {
			yield(Sample{}, err)
			return
		}
		before, err := bpf.Inspect(link.Index)
		then := time.Now()
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for err == nil {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
			var after bpf.Status
			if after, err = bpf.Inspect(link.Index); err != nil && !errors.Is(err, bpf.ErrNotAttached) {
				break
			}
			now := time.Now()
			s := compare(before, after, now.Sub(then))
			s.Time, s.Interface = now, link.Name
			if !yield(s, nil) {
				return
			}
			before, then, err = after, now, nil
		}
		yield(Sample{}, explain(link.Name, err))
	}
}

// find returns the interface that would have name's program.
func find(ctx context.Context, name string) (*host.Link, error) {
	h, err := host.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	link, err := h.LinkByName(name)
	if err == nil && link.VLAN != 0 && link.Parent != 0 {
		return h.Link(link.Parent)
	}
	return link, err
}

func explain(name string, err error) error {
	switch {
	case errors.Is(err, bpf.ErrNotAttached):
		return fmt.Errorf("%s: %w: start an endpoint on it, or see 'xdpfab doctor %[1]s'", name, err)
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

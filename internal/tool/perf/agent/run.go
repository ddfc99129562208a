package agent

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

const (
	// drain is the silence after which a receiver gives up on what is missing.
	drain = 500 * time.Millisecond
	// peersWindow keeps both ends of a Peers test busy, within their rings.
	peersWindow = 1024
)

// run is this end's part in a job.
type run struct {
	job   Job
	dials bool
	flows []*load.Flow
	rtt   *hdrhistogram.Histogram

	ctx    context.Context // ends with the first error of a loop, or with errStopped
	cancel context.CancelCauseFunc
	done   chan struct{} // closed once the loops have ended; nil before they begin

	started time.Time
	before  usage
}

var errStopped = errors.New("stopped")

func open(job Job, dials bool, seen func(int) *atomic.Uint64) (*run, error) {
	r := &run{job: job, dials: dials, rtt: load.NewHistogram()}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	for i := range job.Flows {
		if err := r.addFlow(i, seen); err != nil {
			_ = r.close()
			return nil, err
		}
	}
	if !dials {
		r.launch(r.answer)
	}
	return r, nil
}

func (r *run) addFlow(i int, seen func(int) *atomic.Uint64) error {
	j := r.job
	addr := netip.AddrPortFrom(j.Addr.Addr(), j.Addr.Port()+uint16(i))
	opts := transport.Options{Local: addr, Size: j.Size, Batch: j.Batch, Flows: j.Flows, Sleep: j.Sleep}
	if r.dials {
		opts.Local, opts.Peer, opts.Peers = netip.AddrPort{}, addr, j.Peers
		if j.Test == Peers {
			j.Transport = "raw" // the only one that can speak for many addresses, and the cheapest
		}
	}
	t, err := transport.Lookup(j.Transport)
	if err != nil {
		return err
	}
	conn, err := t.Open(opts)
	if err != nil {
		return err
	}
	f := &load.Flow{Conn: conn, Size: j.Size, Batch: j.Batch, Duration: j.Duration, Rate: j.Rate / float64(j.Flows), Window: j.Window}
	r.flows = append(r.flows, f)
	if seen != nil && j.Window > 0 {
		f.Seen = seen(i)
		f.Seen.Store(0)
	}
	if !r.dials {
		return nil
	}
	if err := load.Greet(conn, j.Size); err != nil || j.Test != Peers {
		return err
	}
	// Measure a listener that knows its peers, not one that is looking up their routes.
	f.Window = peersWindow
	return f.WarmUp(3 * uint64(j.Peers))
}

// launch runs loop on every flow.
func (r *run) launch(loop func(*load.Flow) error) {
	var wg sync.WaitGroup
	for _, f := range r.flows {
		wg.Go(func() {
			if err := loop(f); err != nil {
				r.cancel(err)
			}
		})
	}
	r.done = make(chan struct{})
	go func() {
		wg.Wait()
		close(r.done)
	}()
}

func (r *run) answer(f *load.Flow) error {
	if r.job.Test == Peers {
		return f.Echo()
	}
	if err := load.Accept(f.Conn, f.Size); err != nil {
		return err
	}
	if r.job.Test == Latency {
		return f.Echo()
	}
	return f.Receive()
}

func (r *run) send(f *load.Flow) error {
	switch r.job.Test {
	case Rate:
		return f.Send(r.ctx)
	case Latency:
		return f.Ping(r.ctx, r.rtt)
	case Peers:
		return f.Ask(r.ctx)
	case Idle:
		select {
		case <-time.After(f.Duration):
		case <-r.ctx.Done():
		}
	}
	return nil
}

func (r *run) start() (err error) {
	if _, err = r.mode(); err != nil {
		return err
	}
	if r.before, err = r.usage(); err != nil {
		return err
	}
	r.started = time.Now()
	if r.dials {
		r.launch(r.send)
	}
	return nil
}

func (r *run) mode() (mode string, err error) {
	for _, f := range r.flows {
		if mode, err = f.Conn.Mode(); err != nil {
			break
		}
	}
	return mode, err
}

func (r *run) sample(wait time.Duration) (Report, error) {
	var rep Report
	select {
	case <-r.done:
		rep.Done = true
	case <-time.After(wait):
	}
	rep.Elapsed = time.Since(r.started)
	for _, f := range r.flows {
		counts, span := f.Progress()
		rep.Add(counts)
		rep.Span = max(rep.Span, span)
	}
	if err := context.Cause(r.ctx); !errors.Is(err, errStopped) {
		return rep, err
	}
	return rep, nil
}

func (r *run) finish(expect uint64) (Report, error) {
	var last uint64
	for moved := time.Now(); last < expect && time.Since(moved) < drain; {
		rep, err := r.sample(time.Millisecond)
		if err != nil {
			return rep, err
		}
		if rep.Received > last {
			last, moved = rep.Received, time.Now()
		}
	}
	after, usageErr := r.usage()
	r.stop()
	rep, err := r.sample(0)
	rep.CPU, rep.Packets = after.cpu-r.before.cpu, after.packets-r.before.packets
	at := func(p float64) time.Duration { return time.Duration(r.rtt.ValueAtPercentile(p)) }
	rep.RTT = RTT{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: time.Duration(r.rtt.Max())}
	var modeErr error
	rep.Mode, modeErr = r.mode()
	return rep, cmp.Or(err, usageErr, modeErr)
}

// stop ends the loops. A sender gets time to finish the round trip that it is
// in, which would otherwise count as lost.
func (r *run) stop() {
	r.cancel(errStopped)
	if r.done == nil {
		return
	}
	var grace time.Duration
	if r.dials {
		grace = time.Second
	}
	select {
	case <-r.done:
		return
	case <-time.After(grace):
	}
	for _, f := range r.flows {
		_ = f.Conn.SetDeadline(time.Now()) // fails only if closed, which ends the loop too
	}
	<-r.done
}

func (r *run) close() (err error) {
	r.stop()
	for _, f := range r.flows {
		err = cmp.Or(err, f.Conn.Close())
	}
	return err
}

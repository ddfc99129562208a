package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// localDrain takes its place where loss is expected, and nothing is on a wire.
	localDrain = 50 * time.Millisecond
	// knownPeers is the most peers that the listener of a Peers test meets before
	// it is measured. With more, each is new to it.
	knownPeers = 10000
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
			if first := int(job.Addr.Port()); job.Flows > 1 {
				err = fmt.Errorf("flow %d: %w (--flows %d needs the listener's UDP ports %d to %d)", i+1, err, job.Flows, first, first+job.Flows-1)
			}
			return nil, err
		}
	}
	if !dials {
		r.launch(r.answer)
		return r, nil
	}
	if err := r.warmUp(); err != nil {
		_ = r.close()
		return nil, err
	}
	return r, nil
}

// sends reports whether this is the end that starts each message on its way.
func (r *run) sends() bool { return r.dials != r.job.Reverse }

func (r *run) connect(flow int) (transport.Conn, error) {
	j := r.job
	addr := netip.AddrPortFrom(j.Addr.Addr(), j.Addr.Port()+uint16(flow))
	opts := transport.Options{Local: addr, Size: j.Size, Batch: j.Batch, Flows: j.Flows, Sleep: j.Sleep, Calls: j.Calls, Coalesce: j.Coalesce}
	if r.dials {
		opts.Local, opts.Peer = netip.AddrPort{}, addr
		if j.Test == Peers {
			return transport.OpenClients(opts, j.Peers)
		}
	}
	t, err := transport.Lookup(j.Transport)
	if err != nil {
		return nil, err
	}
	return t.Open(opts)
}

func (r *run) addFlow(i int, seen func(int) *atomic.Uint64) error {
	j := r.job
	conn, err := r.connect(i)
	if err != nil {
		return err
	}
	f := &load.Flow{Conn: conn, Size: j.Sizes(), Batch: j.Batch, Duration: j.Duration, Rate: j.Rate / float64(j.Flows), Window: j.Window}
	r.flows = append(r.flows, f)
	if seen != nil && j.Window > 0 {
		f.Seen = seen(i)
		f.Seen.Store(0)
	}
	if !r.dials {
		return nil
	}
	if err := load.Greet(conn, f.Size); err != nil {
		return fmt.Errorf("UDP port %d: %w", int(j.Addr.Port())+i, err)
	}
	return nil
}

// warmUp brings both ends to the state in which they are measured. The flows take
// their lead together, so that none falls idle while it waits for the others.
func (r *run) warmUp() error {
	j := r.job
	errs := make([]error, len(r.flows))
	var wg sync.WaitGroup
	for i, f := range r.flows {
		wg.Go(func() { errs[i] = load.Lead(f.Conn, f.Size, j.Lead) })
	}
	wg.Wait()
	if err := cmp.Or(errs...); err != nil || j.Test != Peers || j.Peers > knownPeers {
		return err
	}
	// Measure a listener that knows its peers, not one that is looking up their routes.
	return r.flows[0].WarmUp(2 * uint64(j.Peers))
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
	if err := load.Accept(f.Conn, f.Size, r.job.Client); err != nil {
		return err
	}
	if r.job.Test == Latency {
		return f.Echo()
	}
	return f.Receive()
}

func (r *run) send(f *load.Flow) error {
	switch r.job.Test {
	case Latency:
		return f.Ping(r.ctx, r.rtt)
	case Peers:
		return f.Ask(r.ctx)
	}
	return f.Send(r.ctx)
}

func (r *run) start() (err error) {
	if r.sends() && !r.dials {
		// Until now it has answered greetings.
		r.interrupt()
		if err := cmp.Or(context.Cause(r.ctx), r.setDeadline(time.Time{})); err != nil {
			return err
		}
	}
	if _, err = r.mode(); err != nil {
		return err
	}
	if r.before, err = r.usage(); err != nil {
		return err
	}
	r.started = time.Now()
	if r.sends() {
		r.launch(r.send)
	} else if r.dials {
		r.launch((*load.Flow).Receive)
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
	patience := drain
	if r.job.Windowless {
		patience = localDrain
	}
	for moved := time.Now(); last < expect && time.Since(moved) < patience; {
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
	if r.sends() && !r.started.IsZero() {
		grace = time.Second
	}
	select {
	case <-r.done:
	case <-time.After(grace):
		r.interrupt()
	}
}

// interrupt ends the loops that wait for a message.
func (r *run) interrupt() {
	_ = r.setDeadline(time.Now()) // fails only if closed, which ends the loop too
	<-r.done
}

func (r *run) setDeadline(t time.Time) (err error) {
	for _, f := range r.flows {
		err = cmp.Or(err, f.Conn.SetDeadline(t))
	}
	return err
}

func (r *run) close() (err error) {
	r.stop()
	for _, f := range r.flows {
		err = cmp.Or(err, f.Conn.Close())
	}
	return err
}

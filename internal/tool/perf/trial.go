// Package perf measures transports against each other: it runs cases in turn,
// round after round, and sums up what the receivers counted.
package perf

import (
	"cmp"
	"context"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
)

// Site is where cases run: two ends and the link between them.
type Site interface {
	// Ends returns the end that dials and the one that listens.
	Ends() (dialer, listener agent.End)
	// Fit readies the site for a job, and completes that with what the site
	// decides, such as the address.
	Fit(agent.Job) (agent.Job, error)
	// Link names the kind of link.
	Link() string
	// Offloaded is the CPU time so far that kernel threads spent for the receiver.
	Offloaded() time.Duration
}

// Case is a job at a site.
type Case struct {
	Site Site
	Job  agent.Job
	// Settle, if set, lengthens a rate test by a start that counts for all but the
	// rate. It takes the place of the transports' warm-up, and is under a second.
	Settle time.Duration
}

// trial is both ends' account of one run of a case.
type trial struct {
	sender, receiver agent.Report
	settled          agent.Report // the receiver's, at the end of Case.Settle
}

// Interval is about a second of a run.
type Interval struct {
	Start     float64 `json:"start"` // seconds into the run
	End       float64 `json:"end"`
	Received  uint64  `json:"received"`
	Lost      int64   `json:"lost"` // negative when messages given up earlier arrive after all
	Reordered uint64  `json:"reordered"`
	PPS       float64 `json:"pps"`
	Jitter    float64 `json:"jitter_us,omitzero"`
}

func between(from, to agent.Report) Interval {
	i := Interval{
		Start: from.Elapsed.Seconds(), End: to.Elapsed.Seconds(),
		Received: to.Received - from.Received, Reordered: to.Reordered - from.Reordered,
		Lost: int64(to.Missing - from.Missing), Jitter: micros(to.Jitter(from.Counts)),
	}
	i.PPS = ratio(float64(i.Received), i.End-i.Start)
	return i
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// poll is how soon a run notices that ctx has ended.
const poll = 500 * time.Millisecond

// run runs c once. When ctx ends it stops early, and still gives a full account.
func (c Case) run(ctx context.Context, each func(Interval)) (t trial, err error) {
	job, err := c.Site.Fit(c.Job)
	if err != nil {
		return t, err
	}
	if c.Settle == 0 {
		job.Lead = max(job.Lead, job.WarmUp())
	}
	job.Duration += c.Settle
	dialer, listener := c.Site.Ends()
	dial, listen := job, job
	sender, receiver, receiving := dialer, listener, &listen
	if job.Reverse {
		sender, receiver, receiving = listener, dialer, &dial
	}
	receiving.Transport = cmp.Or(job.Receiver, job.Transport)
	// After an error the steps do nothing, so that the first one is returned.
	step := func(end agent.End, req agent.Request) (rep agent.Report) {
		if err == nil {
			rep, err = end.Do(req)
		}
		return rep
	}
	defer func() {
		closed := make(chan error)
		for _, end := range []agent.End{sender, receiver} {
			go func() {
				_, err := end.Do(agent.Request{Op: agent.Close})
				closed <- err
			}()
		}
		err = cmp.Or(err, <-closed, <-closed)
	}()

	step(listener, agent.Request{Op: agent.Listen, Job: listen})
	step(dialer, agent.Request{Op: agent.Dial, Job: dial})
	offloaded := c.Site.Offloaded()
	step(receiver, agent.Request{Op: agent.Start})
	step(sender, agent.Request{Op: agent.Start})

	if c.Settle > 0 {
		time.Sleep(c.Settle)
		t.settled = step(receiver, agent.Request{Op: agent.Sample})
	}

	var now, last agent.Report
	for next := time.Second; err == nil && !now.Done && ctx.Err() == nil; {
		now = step(sender, agent.Request{Op: agent.Sample, Wait: min(poll, next-now.Elapsed)})
		if now.Elapsed < next {
			continue
		}
		next = now.Elapsed.Truncate(time.Second) + time.Second
		// Asking also tells a listener that its client is still there.
		counted := step(receiver, agent.Request{Op: agent.Sample})
		if job.Test != agent.Rate {
			counted = now
		}
		if err == nil {
			each(between(last, counted))
		}
		last = counted
	}

	t.sender = step(sender, agent.Request{Op: agent.Finish})
	finish := agent.Request{Op: agent.Finish}
	if job.Test == agent.Rate {
		finish.Expect = t.sender.Sent
	}
	t.receiver = step(receiver, finish)
	t.receiver.CPU += c.Site.Offloaded() - offloaded
	return t, err
}

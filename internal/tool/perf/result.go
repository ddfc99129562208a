package perf

import (
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// MaxLoss is the share of lost messages from which a rate does not count.
const MaxLoss = 0.001

// Result sums up the rounds of a case: counts are totals, the rest medians.
// The JSON names here are promised for good.
type Result struct {
	Test      agent.Test `json:"test"`
	Transport string     `json:"transport"`
	Receiver  string     `json:"receiver,omitzero"`
	Reverse   bool       `json:"reverse,omitzero"`
	Mode      string     `json:"mode"`
	Link      string     `json:"link"`
	Size      int        `json:"size"`
	MinSize   int        `json:"min_size,omitzero"`
	Batch     int        `json:"batch"`
	Flows     int        `json:"flows"`
	Peers     int        `json:"peers,omitzero"`
	Pace      float64    `json:"rate,omitzero"`
	Seconds   float64    `json:"seconds"`

	Sent     uint64  `json:"sent"`
	Received uint64  `json:"received"`
	Lost     uint64  `json:"lost"`
	Loss     float64 `json:"loss"` // from 0 to 1

	*Throughput
	*RoundTrip

	// Rounds is the main figure of each round: pps or p50_us.
	Rounds    []float64  `json:"rounds"`
	Intervals []Interval `json:"intervals,omitempty"`
}

// Throughput is the part of a result that a rate test has.
type Throughput struct {
	PPS        float64 `json:"pps"`      // messages that the receiver got, a second
	LinkPPS    float64 `json:"link_pps"` // packets that the sender's interface sent, a second
	BPS        float64 `json:"bps"`      // bits of payload that the receiver got, a second
	Reordered  uint64  `json:"reordered"`
	Duplicates uint64  `json:"duplicates"`
	SendCPU    float64 `json:"send_cpu_ns"` // for each message sent
	RecvCPU    float64 `json:"recv_cpu_ns"` // for each message received
	// RecvCPUs is RecvCPU for each round.
	RecvCPUs []float64 `json:"rounds_recv_cpu_ns"`
	Jitter   float64   `json:"jitter_us,omitzero"` // the mean of RFC 3550's |D|, once for each read; needs 16 bytes
}

// RoundTrip is the part of a result that a latency test has.
type RoundTrip struct {
	P50  float64 `json:"p50_us"`
	P90  float64 `json:"p90_us"`
	P99  float64 `json:"p99_us"`
	P999 float64 `json:"p999_us"`
	Max  float64 `json:"max_us"` // of all rounds
	// P99s is P99 for each round.
	P99s []float64 `json:"rounds_p99_us"`
}

// Sizes returns the range of the messages' sizes.
func (r Result) Sizes() transport.Size { return agent.Job{Size: r.Size, MinSize: r.MinSize}.Sizes() }

func (t trial) seconds() float64 { return max(t.sender.Span, t.receiver.Span).Seconds() }

func summarize(c Case, trials []trial) Result {
	j := c.Job
	r := Result{
		Test: j.Test, Transport: j.Transport, Receiver: j.Receiver, Reverse: j.Reverse, Link: c.Site.Link(),
		Size: j.Size, MinSize: j.MinSize, Batch: j.Batch, Flows: j.Flows, Peers: j.Peers, Pace: j.Rate,
	}
	each := func(figure func(trial) float64) []float64 {
		values := make([]float64, len(trials))
		for i, t := range trials {
			values[i] = figure(t)
		}
		return values
	}
	// The end that counts is the one where messages finish their journey.
	counter := func(t trial) agent.Report {
		if j.Test == agent.Rate {
			return t.receiver
		}
		return t.sender
	}
	var total agent.Report
	for _, t := range trials {
		total.Add(counter(t).Counts)
		r.Sent += t.sender.Sent
		r.Seconds += t.seconds()
		if r.Mode = t.sender.Mode; t.receiver.Mode != r.Mode {
			r.Mode += " to " + t.receiver.Mode
		}
	}
	r.Received = total.Received
	r.Lost = r.Sent - min(r.Sent, r.Received)
	r.Loss = ratio(float64(r.Lost), float64(r.Sent))

	switch j.Test {
	case agent.Rate, agent.Peers:
		per := func(figure func(trial) (a, b float64)) []float64 {
			return each(func(t trial) float64 { return ratio(figure(t)) })
		}
		r.Rounds = per(func(t trial) (a, b float64) {
			return float64(counter(t).Received - t.settled.Received), t.seconds() - t.settled.Span.Seconds()
		})
		cpus := per(func(t trial) (a, b float64) { return float64(t.receiver.CPU), float64(counter(t).Received) })
		r.Throughput = &Throughput{
			PPS: Median(r.Rounds), BPS: Median(r.Rounds) * 8 * j.Sizes().Mean(),
			Reordered: total.Reordered, Duplicates: total.Duplicates,
			Jitter:  Median(each(func(t trial) float64 { return micros(counter(t).Jitter(load.Counts{})) })),
			LinkPPS: Median(per(func(t trial) (a, b float64) { return float64(t.sender.Packets), t.seconds() })),
			SendCPU: Median(per(func(t trial) (a, b float64) { return float64(t.sender.CPU), float64(t.sender.Sent) })),
			RecvCPU: Median(cpus), RecvCPUs: cpus,
		}
	case agent.Latency:
		rtt := func(pick func(agent.RTT) time.Duration) []float64 {
			return each(func(t trial) float64 { return micros(pick(t.sender.RTT)) })
		}
		r.Rounds = rtt(func(r agent.RTT) time.Duration { return r.P50 })
		p99s := rtt(func(r agent.RTT) time.Duration { return r.P99 })
		r.RoundTrip = &RoundTrip{
			P50: Median(r.Rounds), P99: Median(p99s), P99s: p99s,
			P90:  Median(rtt(func(r agent.RTT) time.Duration { return r.P90 })),
			P999: Median(rtt(func(r agent.RTT) time.Duration { return r.P999 })),
			Max:  Quantile(rtt(func(r agent.RTT) time.Duration { return r.Max }), 1),
		}
	}
	return r
}

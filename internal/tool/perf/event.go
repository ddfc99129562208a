package perf

import (
	"fmt"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// Event is a line of a listener's output. The JSON names here are promised for good.
type Event struct {
	Kind    string `json:"event"`            // listening, start, interval, end or error
	Address string `json:"address,omitzero"` // the listener's
	Client  string `json:"client,omitzero"`
	Error   string `json:"error,omitzero"`

	Test      agent.Test `json:"test,omitzero"`
	Transport string     `json:"transport,omitzero"`
	Size      int        `json:"size,omitzero"`
	MinSize   int        `json:"min_size,omitzero"`
	Reverse   bool       `json:"reverse,omitzero"`

	Interval *Interval `json:"interval,omitzero"`
	Totals   *Totals   `json:"totals,omitzero"` // at the end of a rate test
}

// Totals are a listener's counts of a run.
type Totals struct {
	Mode      string  `json:"mode"`
	Seconds   float64 `json:"seconds"`
	Sent      uint64  `json:"sent"`
	Received  uint64  `json:"received"`
	Lost      uint64  `json:"lost"`
	Reordered uint64  `json:"reordered"`
	Jitter    float64 `json:"jitter_us,omitzero"`
}

// String writes the event for people.
func (e Event) String() string {
	j, t := agent.Job{Test: e.Test, Transport: e.Transport, Size: e.Size, MinSize: e.MinSize}, e.Totals
	switch {
	case e.Address != "":
		return "listening on " + e.Address
	case e.Error != "":
		return e.Client + ": " + e.Error
	case e.Interval != nil:
		return e.Interval.Line(j)
	case e.Kind == "start":
		return fmt.Sprintf("%s: %s test of %s, %v B", e.Client, e.Test, e.Transport, j.Sizes())
	case t == nil:
		return e.Client + ": done"
	case e.Reverse:
		return fmt.Sprintf("%s: sent %d in %.2f s\n  %s", e.Client, t.Sent, t.Seconds, t.Mode)
	}
	line := fmt.Sprintf("%s: received %d in %.2f s, lost %d, reordered %d\n  %s", e.Client, t.Received, t.Seconds, t.Lost, t.Reordered, t.Mode)
	if t.Jitter > 0 {
		line += "; jitter " + units.Digits(t.Jitter) + " µs"
	}
	return line
}

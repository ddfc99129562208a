package perf_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// script is a site, and both its ends, whose every run lasts a second and moves
// the current number of messages.
type script struct{ messages uint64 }

func (s *script) Ends() (sender, receiver agent.End) { return s, s }
func (*script) Fit(j agent.Job) (agent.Job, error)   { return j, nil }
func (*script) Link() string                         { return "script" }
func (*script) Offloaded() time.Duration             { return 0 }

func (s *script) Do(agent.Request) (agent.Report, error) {
	return agent.Report{Counts: load.Counts{Sent: s.messages, Received: s.messages}, Done: true, Span: time.Second}, nil
}

func TestInterruptedRunCountsOnlyIfAloneAndNotEmpty(t *testing.T) {
	for name, c := range map[string]struct {
		runs []uint64 // the last is interrupted
		want []float64
	}{
		"empty":       {[]uint64{0}, nil},
		"alone":       {[]uint64{7}, []float64{7}},
		"after whole": {[]uint64{100, 200, 7}, []float64{100, 200}},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		site := new(script)
		plan := perf.Plan{Rounds: 10, Cases: []perf.Case{{Site: site, Job: agent.Job{Test: agent.Rate}}}}
		plan.Begin = func(run int, _ perf.Case) {
			if site.messages = c.runs[run]; run == len(c.runs)-1 {
				cancel()
			}
		}
		results, err := plan.Run(ctx)
		cancel()
		var got []float64
		for _, r := range results {
			got = append(got, r.Rounds...)
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: rounds %v, %v; want %v", name, got, err, c.want)
		}
	}
}

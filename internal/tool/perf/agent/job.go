// Package agent runs one end of a measurement, in this process or at the far
// end of a control connection.
package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/load"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// Test is what a job measures.
type Test string

// The tests.
const (
	Rate    Test = "rate"    // messages one way, as many as arrive
	Latency Test = "latency" // round trips, one at a time
	Peers   Test = "peers"   // replies of one listener to many addresses
)

// Limits of a job.
const (
	MaxSize     = 8972 // fills a jumbo frame
	MaxFlows    = 64
	MinDuration = 10 * time.Millisecond
	MaxDuration = 24 * time.Hour
)

// Job is one run, as both ends see it.
type Job struct {
	Test      Test
	Transport string
	Size      int // of the largest message
	Batch     int
	Flows     int
	Duration  time.Duration
	Rate      float64        // messages a second over all flows; 0 is unpaced
	Addr      netip.AddrPort // of the listener's first flow; the others count up from it

	MinSize int  `json:",omitzero"` // with mixed sizes, that of the smallest message
	Reverse bool `json:",omitzero"` // the listener sends

	// Receiver, if set, is the transport of the end that receives or answers.
	Receiver string `json:"-"`
	// Client is the only address that a listener sends to in a Reverse job.
	Client netip.Addr `json:"-"`

	// Lead is for how long the end that dials goes on greeting before the run is measured.
	Lead time.Duration `json:",omitzero"`

	// The rest is for two ends on one machine.
	Window     int             // messages that a flow may have in flight
	Windowless bool            `json:",omitzero"` // nothing holds the sender of a Rate test back
	Sleep      bool            // see transport.Options, also for the next two
	Calls      transport.Calls `json:",omitzero"`
	Coalesce   bool            `json:",omitzero"`
	Peers      int             // clients of a Peers test
}

// Sizes returns the range of the messages' sizes.
func (j Job) Sizes() transport.Size {
	return transport.Size{Min: cmp.Or(j.MinSize, j.Size), Max: j.Size}
}

// Transports returns those of the sending and the receiving end.
func (j Job) Transports() (sender, receiver transport.Transport, err error) {
	if sender, err = transport.Lookup(j.Transport); err == nil {
		receiver, err = transport.Lookup(cmp.Or(j.Receiver, j.Transport))
	}
	return sender, receiver, err
}

// WarmUp is the Lead that j's transports need.
func (j Job) WarmUp() time.Duration {
	sender, receiver, _ := j.Transports() // Check reports an unknown one
	return max(sender.WarmUp, receiver.WarmUp)
}

// ErrOneSize refuses mixed sizes for a transport that cannot carry them.
var ErrOneSize = errors.New("gso needs messages of one size: use mmsg for mixed sizes")

// Check refuses a job that makes no sense, naming the flag at fault.
func (j Job) Check() error {
	switch err := j.checkMessages(); {
	case err != nil:
		return err
	case j.Test != Rate && j.Test != Latency && j.Test != Peers:
		return fmt.Errorf("unknown test %q: use rate or latency", j.Test)
	case j.Reverse && j.Test != Rate:
		return fmt.Errorf("a %s test has no direction: leave out --reverse", j.Test)
	case j.Batch < 1 || j.Batch > transport.MaxBatch:
		return fmt.Errorf("--batch is %d: use 1 to %d", j.Batch, transport.MaxBatch)
	case j.Flows < 1 || j.Flows > MaxFlows:
		return fmt.Errorf("--flows is %d: use 1 to %d", j.Flows, MaxFlows)
	case j.Flows > 1 && j.Test != Rate:
		return fmt.Errorf("a %s test has one flow: leave out --flows", j.Test)
	case j.Duration < MinDuration || j.Duration > MaxDuration:
		return fmt.Errorf("--duration is %v: use 10ms to 24h", j.Duration)
	case j.Rate != 0 && (j.Rate < 1 || j.Rate > 1e10):
		return fmt.Errorf("--rate is %g messages a second: use 1 to 10G", j.Rate)
	case int(j.Addr.Port())+j.Flows-1 > 0xffff:
		return fmt.Errorf("%d flows need as many ports from %d up: use a lower port", j.Flows, j.Addr.Port())
	}
	return nil
}

func (j Job) checkMessages() error {
	sender, receiver, err := j.Transports()
	switch size := j.Sizes(); {
	case err != nil:
		return err
	case size.Min < load.MinSize || size.Max > MaxSize:
		return fmt.Errorf("--size is %v: use %d to %d bytes", size, load.MinSize, MaxSize)
	case size.Min > size.Max:
		return fmt.Errorf("--size is %v: put the smaller size first", size)
	case size.Mixed() && (sender.OneSize || receiver.OneSize):
		return ErrOneSize
	}
	return nil
}

// Op is a step of a run. A run takes them in this order, and may be closed at
// any point.
type Op string

// The steps.
const (
	Listen Op = "listen" // open the answering end
	Dial   Op = "dial"   // open the sending end, and greet
	Start  Op = "start"  // begin to measure
	Sample Op = "sample" // report, after Wait or as soon as the sender is done
	Finish Op = "finish" // wait briefly for Expect messages, stop, and report
	Close  Op = "close"
)

// version changes when two builds would misunderstand each other. make bench
// compares only with commits that have the same.
const version = 1

// Request asks an end for a step.
type Request struct {
	Version int
	Op      Op
	Job     Job           `json:",omitzero"`
	Wait    time.Duration `json:",omitzero"`
	Expect  uint64        `json:",omitzero"`
}

// Report is one end's account of a run so far.
type Report struct {
	load.Counts
	Done    bool          // its loops have ended
	Elapsed time.Duration // since Start
	Span    time.Duration // from its first message to its last

	// Only Finish reports the rest.
	Mode    string
	CPU     time.Duration // of the whole process, the kernel's part included
	Packets uint64        // that the sender's interface sent
	RTT     RTT
}

// RTT sums up round trips.
type RTT struct{ P50, P90, P99, P999, Max time.Duration }

// End is one end of a run.
type End interface {
	Do(Request) (Report, error)
}

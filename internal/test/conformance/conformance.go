// Package conformance is the one suite for the rules of a plain endpoint. It
// runs on both paths over veth, in this package's tests, and on NIC drivers
// inside virtual machines. The peer is always a kernel socket.
package conformance

import (
	"cmp"
	"net"
	"net/netip"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
)

// Env is the network that one run of the suite works on.
type Env struct {
	// Config is what every endpoint starts from. Its Path is PathXDP or PathKernel.
	Config dgram.Config
	// Local is the address of the interface under test. It sets the family.
	Local netip.Addr
	// MTU is that of the path to the peer. 0 means 1500.
	MTU int
	// Stride is the step between the payload sizes tried. 0 means every size.
	Stride int
	// Do runs a function where endpoints are to be opened. nil means here.
	Do func(func() error) error
	// Peer returns a new kernel socket across the link, with room for 4 MB, that
	// t.Cleanup closes. Its host answers for closed ports with ICMP.
	Peer func(testing.TB) net.PacketConn
	// Check, if set, judges every endpoint when it has been opened.
	Check func(testing.TB, *dgram.Endpoint)
	// Plain leaves out the checks that need the kernel's error queue or news of
	// links, which an endpoint on a plain net.UDPConn lacks.
	Plain bool
	// Faults adds the checks that need them.
	Faults *Faults
}

// Faults disturb the link. Each is undone by t.Cleanup.
type Faults struct {
	// ShrinkPeer makes the link drop frames beyond an MTU of 1280, which the
	// endpoint's host does not know of, and report each drop to the sender.
	ShrinkPeer func(testing.TB)
	// LinkDown sets the endpoint's interface down until up is called.
	LinkDown func(testing.TB) (up func())
	// Stall keeps the packets that it takes, and so their buffers, until release
	// is called. It loses none.
	Stall func(testing.TB) (release func())
	// Clog is a Stall that soon takes nothing more from the endpoint that is open,
	// whose datagrams then stay queued, without an outcome.
	Clog func(testing.TB) (release func())
}

type check struct {
	name   string
	run    func(*testing.T, Env)
	faults bool
	told   bool // it needs what Env.Plain lacks
}

var checks = []check{
	{name: "echo of every size", run: echoEverySize},
	{name: "rule1 each destination has its header", run: headersPerDestination},
	{name: "rule2 send copies and numbers", run: sendCopiesAndNumbers},
	{name: "rule2 batches number on", run: batchesNumberOn},
	{name: "rule3 what flushes", run: whatFlushes},
	{name: "rule3 connect flushes", run: connectFlushes},
	{name: "rule3 max delay flushes", run: maxDelayFlushes},
	{name: "rule3 retry loop advances", run: retryLoopAdvances},
	{name: "rule3 retry loop outlasts a stall", run: retryLoopOutlastsStall, faults: true},
	{name: "rule4 flush kicks only for work", run: flushKicksOnlyForWork},
	{name: "rule4 flush never waits", run: flushNeverWaits, faults: true},
	{name: "rule5 no room", run: noRoom, faults: true},
	{name: "rule6 size limit", run: sizeLimit},
	{name: "rule7 success only on request", run: successOnlyOnRequest},
	{name: "rule7 completions name the dropped", run: completionsNameTheDropped, faults: true, told: true},
	{name: "rule8 failed never leaves", run: failedNeverLeaves, faults: true},
	{name: "rule8 failed behind a clog never leaves", run: cloggedNeverLeaves, faults: true, told: true},
	{name: "rule9 icmp when connected", run: icmpConnected},
	{name: "rule9 icmp when unconnected", run: icmpUnconnected, told: true},
	{name: "rule10 requests reserve slots", run: requestsReserveSlots},
	{name: "rule10 overrun", run: overrun, faults: true, told: true},
	{name: "rule11 close write", run: closeWrite},
	{name: "rule11 close write reports failure", run: closeWriteReportsFailure, faults: true, told: true},
	{name: "rule11 close write waits", run: closeWriteWaits, faults: true},
	{name: "rule12 close sends the rest", run: closeSendsTheRest},
	{name: "rule12 close lingers", run: closeLingers, faults: true},
	{name: "rule12 abort", run: abort},
	{name: "rule12 abort never waits", run: abortNeverWaits, faults: true},
	{name: "socket manners", run: socketManners},
	{name: "listen then connect", run: listenThenConnect},
	{name: "deadlines", run: deadlines},
	{name: "close interrupts", run: closeInterrupts},
	{name: "recv may send and close", run: recvMaySendAndClose},
	{name: "recv accounts for a panic", run: recvAccountsForPanic},
	{name: "full duplex", run: fullDuplex},
}

// Run runs the suite, one subtest and one endpoint at a time.
func Run(t *testing.T, env Env) {
	env.MTU, env.Stride = cmp.Or(env.MTU, 1500), cmp.Or(env.Stride, 1)
	if env.Do == nil {
		env.Do = func(fn func() error) error { return fn() }
	}
	for _, c := range checks {
		if (!c.faults || env.Faults != nil) && (!c.told || !env.Plain) {
			t.Run(c.name, func(t *testing.T) { c.run(t, env) })
		}
	}
}

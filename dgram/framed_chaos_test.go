package dgram_test

import (
	"errors"
	"math/rand/v2"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedReadOutlivesItsInterface(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathXDP, dgram.PathXDP)
	a, b := l.meet()
	errs := make(chan error, 2)
	for range 2 {
		go func() { _, err := b.Read(make([]byte, 1)); errs <- err }()
	}
	l.ok(p.B.Delete())
	l.rejoin(a, b)
	for range 2 {
		l.send(a, "", 0)
		l.ok(<-errs)
	}
	l.conversesOn(dgram.PathXDP, a, b)
}

// meddle makes one random call. Under an ending, any of them may fail.
func meddle(e *dgram.Endpoint, rng *rand.Rand) (asked uint64) {
	msg := make([]byte, rng.IntN(300))
	switch rng.IntN(6) {
	case 0:
		level := []dgram.Flags{dgram.TransmitComplete, dgram.DeliveryComplete, dgram.CommitComplete}[rng.IntN(3)]
		asked, _ = e.Send(msg, level|dgram.More|dgram.DontWait)
	case 1:
		_, _, _ = e.SendBatch([][]byte{msg, msg, msg[:len(msg)/2], msg}, dgram.More)
	case 2:
		_, _ = e.Write(msg)
	case 3:
		e.Flush()
	default:
		// The next caller may move it, but never far.
		_ = e.SetReadDeadline(time.Now().Add(time.Duration(rng.IntN(500)) * time.Microsecond))
		_, _ = e.Recv(func(m dgram.Message) { _ = e.Commit(m.Seq) })
	}
	return asked
}

func TestFramedEndsInTheMidstOfAllCalls(t *testing.T) {
	endings := []func(*dgram.Endpoint) error{(*dgram.Endpoint).Close, (*dgram.Endpoint).Abort, (*dgram.Endpoint).CloseWrite}
	framedOnEachPath(t, func(l *framedLab) {
		l.ca.Pack, l.ca.ConfirmTimeout, l.cb.ConfirmTimeout = true, 100*time.Millisecond, 100*time.Millisecond
		for round := range uint64(9) {
			b, a := l.listen(), l.dial()
			var both sync.WaitGroup
			both.Go(func() { l.meddleAndEnd(a, round, endings[round%3]) })
			both.Go(func() { l.meddleAndEnd(b, 100+round, endings[round/3]) })
			both.Wait()
		}
	})
}

// A timer that sets itself again shows in no list of goroutines, but starts one each time.
func TestFramedLeavesNoTimerRunning(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	l := newFramedLab(t, p.A, p.B, dgram.PathKernel, dgram.PathKernel)
	a, b := l.meet()
	l.send(a, "last", 0)
	const settle = 1500 * time.Millisecond // by which an idle session has trimmed its memory
	_, err := b.Recv(func(dgram.Message) {
		time.Sleep(settle)
		l.ok(b.Abort())
	})
	l.ok(errors.Join(err, a.Abort()))
	time.Sleep(settle) // the loan's return has asked for another trim
	started := func() uint64 {
		sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	nettest.Until(t, "a pause in which no goroutine starts", func() bool {
		before := started()
		time.Sleep(100 * time.Millisecond)
		return started() == before
	})
}

// meddleAndEnd requires one outcome for each message, however e ends.
func (l *framedLab) meddleAndEnd(e *dgram.Endpoint, seed uint64, end func(*dgram.Endpoint) error) {
	const callers, calls = 3, 200
	var all sync.WaitGroup
	asked := make([]uint64, callers*calls)
	for caller := range callers {
		all.Go(func() {
			rng := rand.New(rand.NewPCG(seed, uint64(caller)))
			for i := range calls {
				if caller == 0 && i == calls/2 {
					_ = end(e) // the peer may have gone first
				}
				asked[caller*calls+i] = meddle(e, rng)
			}
		})
	}
	all.Wait()
	_ = e.Close()

	done, outcomes := make([]dgram.Completion, 4*len(asked)+1), map[uint64]int{}
	for _, c := range done[:e.Completions(done)] {
		outcomes[c.Seq]++
	}
	for _, seq := range asked {
		if seq != 0 && outcomes[seq] != 1 {
			l.Errorf("seed %d: seq %d has %d completions", seed, seq, outcomes[seq])
		}
	}
	if st := e.Stats(); st.Accepted != st.Transmitted+st.Failed+st.Unconfirmed {
		l.Errorf("seed %d: %+v", seed, st)
	}
}

package session

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// awaiting returns a node whose messages have all left, and ask for those levels.
func awaiting(t testing.TB, levels []layer.Flags) *node {
	t.Helper()
	w := newWorld(t, 1)
	a, _ := w.pair(false)
	a.cfg.Completions = cq.New(len(levels))
	w.loss = 1
	for _, level := range levels {
		if _, err := a.send(nil, level); err != nil {
			t.Fatal(err)
		}
	}
	w.run(10 * time.Millisecond)
	return a
}

func TestAcksInAnyOrderCompleteExactlyWhatTheyName(t *testing.T) {
	const messages = 500
	levels := [2]layer.Flags{layer.DeliveryComplete, layer.CommitComplete}
	kinds := [2]wire.Type{wire.Delivered, wire.Committed}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		asked := make([]layer.Flags, messages)
		for i := range asked {
			asked[i] = levels[random.IntN(2)]
		}
		a := awaiting(t, asked)
		for range messages {
			kind := random.IntN(2)
			r := wire.Range{First: 1 + random.Uint64N(messages), Count: 1 + random.Uint32N(20)}
			var want, got []uint64
			for seq := r.First; seq < min(r.End(), messages+1); seq++ {
				if asked[seq-1] == levels[kind] {
					want = append(want, seq)
					asked[seq-1] = 0
				}
			}
			a.hear(wire.AppendAck(nil, kinds[kind], a.id, []wire.Range{r}), addrs[1])
			a.cfg.Completions.Take(messages, func(_ int, e cq.Entry) { got = append(got, e.Seq) })
			if !slices.Equal(got, want) {
				t.Fatalf("seed %d: %v completed %v, want %v", seed, r, got, want)
			}
		}
	}
}

// vainAck is the costliest acknowledgement that completes none of a's commits.
func vainAck(a *node) []byte {
	ranges := make([]wire.Range, wire.MaxRanges)
	for i := range ranges {
		ranges[i] = wire.Range{First: uint64(wire.MaxRanges - i), Count: 1 << 30}
	}
	return wire.AppendAck(nil, wire.Delivered, a.id, ranges)
}

// The bait is a request that the acknowledgement would complete, if it were looked at.
func TestARepeatedAckLooksAtNoRequestAgain(t *testing.T) {
	const open = 4000
	a := awaiting(t, slices.Repeat([]layer.Flags{layer.CommitComplete}, open))
	a.hear(vainAck(a), addrs[1])
	for i := wire.MaxRanges; i < open; i++ {
		a.requests.all()[i].level = layer.DeliveryComplete
	}
	a.hear(vainAck(a), addrs[1])
	if a.requests.open != open {
		t.Errorf("it looked at %d requests", open-a.requests.open)
	}
}

func BenchmarkAckThatCompletesNothing(b *testing.B) {
	for _, open := range []int{4000, 40000} {
		b.Run(fmt.Sprint("open=", open), func(b *testing.B) {
			a := awaiting(b, slices.Repeat([]layer.Flags{layer.CommitComplete}, open))
			ack := vainAck(a)
			for b.Loop() {
				a.hear(ack, addrs[1])
			}
		})
	}
}

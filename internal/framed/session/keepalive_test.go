package session

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const keepAlive = 8 * time.Second

// watchful returns a pair in which only a has KeepAlive, and has just heard b.
func watchful(t *testing.T) (w *world, a, b *node) {
	w = newWorld(t, 1)
	a, b = w.pair(false)
	a.cfg.KeepAlive = keepAlive
	a.watchPeer(w.now)
	return w, a, b
}

func TestSilentPeerEndsAfterThreeQuestions(t *testing.T) {
	w, a, _ := watchful(t)
	w.loss = 1
	if w.run(keepAlive - 1); len(a.wire) > 0 {
		t.Errorf("asked early: %+v", a.wire)
	}
	w.run(3*keepAlive - confirmTimeout/2)
	if _, err := a.send(nil, layer.CommitComplete); err != nil {
		t.Fatal(err)
	}
	if w.run(confirmTimeout / 2); a.Readable() {
		t.Fatal("gave up early")
	}
	w.run(1)
	got := a.completed()
	if _, err := a.Take(1); !errors.Is(err, syscall.ETIMEDOUT) || len(got) != 1 || !errors.Is(got[0].Err, cq.ErrUnconfirmed) {
		t.Errorf("Take gives %v, with completions %+v", err, got)
	}
}

func TestClosedPortEndsItSooner(t *testing.T) {
	w, a, b := watchful(t)
	b.vanish()
	if w.run(keepAlive + 2*keepAlive/repeats + time.Millisecond); a.Readable() {
		t.Fatal("a question's ICMP error reached the reader")
	}
	w.run(keepAlive / repeats)
	if _, err := a.Take(1); !errors.Is(err, syscall.ETIMEDOUT) || !errors.Is(err, syscall.ECONNREFUSED) || len(a.completed()) > 0 {
		t.Errorf("Take gives %v", err)
	}
}

func TestRestartedPeerAnswersAQuestionWithReset(t *testing.T) {
	w, a, b := watchful(t)
	b.vanish()
	successor := w.open(1, false)
	w.run(keepAlive + time.Millisecond)
	if _, err := a.Take(1); !errors.Is(err, syscall.ECONNRESET) || successor.state != listening {
		t.Errorf("Take gives %v, and the successor is in state %d", err, successor.state)
	}
}

func TestLivePeerOutlastsLoss(t *testing.T) {
	w, a, b := watchful(t)
	w.loss = 0.2
	w.run(10_000 * keepAlive)
	if a.state != established || a.Stats().Stray+b.Stats().Stray > 0 || len(a.wire) < 5000 {
		t.Errorf("state %d after %d questions; %+v and %+v", a.state, len(a.wire), a.Stats(), b.Stats())
	}
}

func TestTalkingPeerIsNotAsked(t *testing.T) {
	w, a, b := watchful(t)
	for range 10 {
		if _, err := b.send(nil, 0); err != nil {
			t.Fatal(err)
		}
		w.run(keepAlive - time.Millisecond)
	}
	if len(a.wire) > 0 {
		t.Errorf("sent %+v", a.wire)
	}
}

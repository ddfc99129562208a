package batch_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
)

func TestQueueWithoutRingTakesNothing(t *testing.T) {
	path, q := directPath(t), batch.New(batch.Config{})
	q.Lock()
	defer q.Unlock()
	if seq, n := q.Put(path, []byte("x"), batch.Options{}), q.PutMore(path, [][]byte{{1}}, 100); seq != 0 || n != 0 || q.HasRing() {
		t.Errorf("Put gave %d and PutMore %d", seq, n)
	}
	if n := q.WriteRun(batch.Datagram{}, nil, false); n != 0 || q.Stats() != (batch.Stats{}) {
		t.Errorf("an empty WriteRun gave %d; %+v", n, q.Stats())
	}
}

func TestQueueWithoutSocketOrReportStillCounts(t *testing.T) {
	q := batch.New(batch.Config{})
	q.Lock()
	defer q.Unlock()
	q.Post(batch.Datagram{Data: []byte("x")}, batch.Options{})
	if s := q.Stats(); s.Accepted != 1 || s.Failed != 1 || !errors.Is(q.LastError(), syscall.ENOTSOCK) {
		t.Errorf("stats are %+v, and the error is %v", s, q.LastError())
	}
}

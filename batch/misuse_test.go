package batch_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
)

// A Direct path without a ring leads to the socket, like any other.
func TestQueueWithoutRingSocketOrReportStillCounts(t *testing.T) {
	path, q := directPath(t), batch.New(batch.Config{})
	q.Lock()
	defer q.Unlock()
	if n := q.PutBatch(path, [][]byte{{1}}, false); n != 0 || q.Stats() != (batch.Stats{}) {
		t.Errorf("PutBatch gave %d; %+v", n, q.Stats())
	}
	if seq, err := q.Put(path, []byte("x"), batch.Options{}); seq != 1 || err != nil {
		t.Errorf("Put gave %d and %v", seq, err)
	}
	if s := q.Stats(); s.Accepted != 1 || s.Failed != 1 || !errors.Is(q.LastError(), syscall.ENOTSOCK) {
		t.Errorf("stats are %+v, and the error is %v", s, q.LastError())
	}
}

package fastpath

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/xdp"
)

// A closed UMEM stays charged to its user for about unchargeWait. That goes for
// those of a failed try too, so tries in quick succession spoil each other.
const (
	unchargeWait = 40 * time.Millisecond
	patientTries = 3 // before a plan within the limit is given up
)

// fit binds every queue with the largest plan that can be locked in memory.
func (p *port) fit(ctx context.Context, plan plan, mode xdp.Mode) error {
	for limit := Lockable(); plan.memory() > limit; {
		if !plan.shrink() {
			break
		}
	}
	// The user's other UMEMs count against the same limit.
	for try := 0; ; try++ {
		err := p.register(plan)
		if err == nil {
			err = p.bindQueues(ctx, mode)
		}
		if err != nil {
			p.closeQueues()
		}
		if !errors.Is(err, unix.ENOBUFS) || try >= patientTries && !plan.shrink() {
			return err
		}
		if time.Sleep(unchargeWait); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// Lockable is the most memory that the calling thread may lock.
func Lockable() uint64 {
	var caps [2]unix.CapUserData
	var limit unix.Rlimit
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]) != nil ||
		caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return unix.RLIM_INFINITY
	}
	return limit.Cur
}

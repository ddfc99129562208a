package fastpath

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// ErrQueueTaken is the EBUSY that shows only after attaching: another process has
// bound a queue.
var ErrQueueTaken = fmt.Errorf("%w", unix.EBUSY)

// MayHeal reports whether an error of Acquire is worth another try. A process gains no
// privileges by waiting.
func MayHeal(err error) bool {
	return !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EAFNOSUPPORT)
}

// errno strips what libraries have wrapped around one.
func errno(err error) error {
	if e, ok := errors.AsType[unix.Errno](err); ok {
		return e
	}
	return err
}

func explain(err error, name string) error {
	if advice.Has(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	var text string
	switch {
	case errors.Is(err, unix.EPERM):
		text = "AF_XDP needs CAP_NET_RAW, CAP_NET_ADMIN and CAP_BPF: run as root, or grant them with `sudo setcap cap_net_raw,cap_net_admin,cap_bpf+ep PROGRAM`"
	case errors.Is(err, unix.EAFNOSUPPORT):
		text = "this kernel or sandbox has no AF_XDP: allow that address family, or use the kernel path"
	case errors.Is(err, unix.ENOBUFS):
		text = "the frames don't fit in lockable memory: raise `ulimit -l`, grant CAP_IPC_LOCK, or lower Config.Queues, RxRing or TxRing"
	case errors.Is(err, unix.EBUSY):
		return advice.Add(ErrQueueTaken, fmt.Sprintf("another process has AF_XDP sockets on %s: stop it, or use the kernel path", advice.Printable(name)))
	default:
		line, _, _ := strings.Cut(err.Error(), "\n")
		text = fmt.Sprintf("no AF_XDP on %s (%s): see `xdpfab doctor %s`, or use the kernel path", advice.Printable(name), line, advice.Quote(name))
	}
	return advice.Add(errno(err), text)
}

package host

import (
	"encoding/binary"
	"iter"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// querier asks rtnetlink one question at a time. Asking allocates nothing, because
// a server asks once for every new peer, inside a send.
type querier struct {
	sync.Mutex
	fd    int
	seq   uint32
	out   []byte
	reply []byte
}

func newQuerier() (*querier, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return &querier{fd: fd, reply: make([]byte, 32<<10)}, nil
}

// close makes later questions fail, so that none goes to the descriptor's next owner.
func (q *querier) close() {
	if q == nil {
		return
	}
	q.Lock()
	defer q.Unlock()
	_ = unix.Close(q.fd)
	q.fd = -1
}

// begin starts a request and returns its zeroed fixed part.
func (q *querier) begin(kind, flags uint16, size int) []byte {
	q.seq++
	q.out = native.AppendUint32(q.out[:0], 0)
	q.out = native.AppendUint16(q.out, kind)
	q.out = native.AppendUint16(q.out, unix.NLM_F_REQUEST|flags)
	q.out = native.AppendUint32(q.out, q.seq)
	q.out = append(q.out, make([]byte, 4+size)...)
	return q.out[unix.SizeofNlMsghdr:]
}

func (q *querier) put(kind uint16, value []byte) {
	q.out = native.AppendUint16(q.out, uint16(4+len(value)))
	q.out = native.AppendUint16(q.out, kind)
	q.out = append(q.out, value...)
	q.out = append(q.out, make([]byte, -len(value)&3)...)
}

func (q *querier) put32(kind uint16, value uint32) {
	var b [4]byte
	native.PutUint32(b[:], value)
	q.put(kind, b[:])
}

// ask returns the answer's body, valid until Unlock, or a bare errno. The kernel
// answers before the write returns.
func (q *querier) ask() ([]byte, error) {
	native.PutUint32(q.out, uint32(len(q.out)))
	if _, err := unix.Write(q.fd, q.out); err != nil {
		return nil, err
	}
	for {
		n, err := unix.Read(q.fd, q.reply)
		if err != nil {
			return nil, err
		}
		if n < unix.SizeofNlMsghdr+4 || native.Uint32(q.reply[8:]) != q.seq {
			continue
		}
		body := q.reply[unix.SizeofNlMsghdr:n]
		if code := int32(native.Uint32(body)); native.Uint16(q.reply[4:]) == unix.NLMSG_ERROR && code != 0 {
			return nil, unix.Errno(-code)
		}
		return body, nil
	}
}

// attributes yields the type and the value of each netlink attribute in b.
func attributes(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= 4 {
			n := int(native.Uint16(b))
			if n < 4 || n > len(b) || !yield(native.Uint16(b[2:])&^unix.NLA_F_NESTED, b[4:n]) {
				return
			}
			b = b[min((n+3)&^3, len(b)):]
		}
	}
}

// attribute follows a path of nested attributes, and returns nil at a dead end.
func attribute(b []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return b
	}
	for kind, value := range attributes(b) {
		if kind == path[0] {
			return attribute(value, path[1:]...)
		}
	}
	return nil
}

func family(is4 bool) byte {
	if is4 {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

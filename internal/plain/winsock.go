package plain

import (
	"errors"
	"runtime"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
)

// ignoresTOS is set where the system takes the option and sends without it.
var ignoresTOS = runtime.GOOS == "windows"

// winsockErrnos gives the errno for each of Windows' own errors of a UDP socket. There
// syscall.EMSGSIZE and its kin are numbers that no call returns. No other system has
// errors with these numbers.
var winsockErrnos = map[syscall.Errno]syscall.Errno{
	1231:  syscall.ENETUNREACH,   // ERROR_NETWORK_UNREACHABLE
	1232:  syscall.EHOSTUNREACH,  // ERROR_HOST_UNREACHABLE
	1234:  syscall.ECONNREFUSED,  // ERROR_PORT_UNREACHABLE
	10013: syscall.EACCES,        // WSAEACCES
	10022: syscall.EINVAL,        // WSAEINVAL
	10040: syscall.EMSGSIZE,      // WSAEMSGSIZE
	10047: syscall.EAFNOSUPPORT,  // WSAEAFNOSUPPORT
	10048: syscall.EADDRINUSE,    // WSAEADDRINUSE
	10049: syscall.EADDRNOTAVAIL, // WSAEADDRNOTAVAIL
	10050: syscall.ENETDOWN,      // WSAENETDOWN
	10051: syscall.ENETUNREACH,   // WSAENETUNREACH
	10052: syscall.EHOSTUNREACH,  // WSAENETRESET: the TTL ran out
	10054: syscall.ECONNREFUSED,  // WSAECONNRESET: port unreachable
	10055: syscall.ENOBUFS,       // WSAENOBUFS
	10056: syscall.EISCONN,       // WSAEISCONN
	10061: syscall.ECONNREFUSED,  // WSAECONNREFUSED
	10064: syscall.EHOSTDOWN,     // WSAEHOSTDOWN
	10065: syscall.EHOSTUNREACH,  // WSAEHOSTUNREACH
}

// withErrno makes an error of Windows match the errno that other systems give, and that
// errors.As then finds first.
func withErrno(err error) error {
	code, _ := errors.AsType[syscall.Errno](err)
	if errno, ok := winsockErrnos[code]; ok {
		return advice.New(err.Error(), errno, err)
	}
	return err
}

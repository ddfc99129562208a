//go:build linux

package netfilter

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/host"
)

// legacyModules are the kernel modules of iptables-legacy, IPv4's first.
var legacyModules = [2]string{"ip_tables", "ip6_tables"}

// legacyTables reads the lists of tables in /proc/net. Asking the kernel as
// iptables does would create the table asked about.
type legacyTables struct {
	// Only root may open the lists, so they stay open for a process that gives root up.
	lists   [2]*os.File
	errs    [2]error    // why a list that may name tables is not open
	sockets [2]*os.File // for asking about the tables that are listed
}

// open opens what is not open yet. It runs in the namespace.
func (l *legacyTables) open() {
	for i, module := range legacyModules {
		if l.lists[i] != nil {
			continue
		}
		l.lists[i], l.errs[i] = os.Open("/proc/thread-self/net/" + module + "_names")
		if errors.Is(l.errs[i], fs.ErrNotExist) {
			l.errs[i] = nil
		}
	}
}

// unused reports that a module is loaded and has no user, which anybody may see.
// Each kind of table is a module that uses ip_tables or ip6_tables. Code that is
// built into the kernel has no such count.
func unused(module string) bool {
	count, _ := os.ReadFile("/sys/module/" + module + "/refcnt")
	return string(count) == "0\n"
}

func (l *legacyTables) close() {
	for _, f := range slices.Concat(l.lists[:], l.sockets[:]) {
		_ = f.Close()
	}
}

// read names a table that may judge the host's datagrams, or returns "".
func (l *legacyTables) read(h *host.Host) string {
	for i, module := range legacyModules {
		names, err := l.names(i)
		if errors.Is(err, fs.ErrPermission) {
			return "legacy iptables tables cannot be ruled out without CAP_DAC_READ_SEARCH"
		}
		if len(names) > 0 && l.sockets[i] == nil {
			err = h.Do(func() (err error) {
				l.sockets[i], err = legacyFamilies[i].socket()
				return err
			})
		}
		if err != nil {
			return unreadable("legacy iptables tables", err)
		}
		for _, name := range names {
			if open, err := legacyFamilies[i].isOpen(l.sockets[i], name); err != nil {
				return unreadable("legacy iptables rules", err)
			} else if !open {
				return fmt.Sprintf("the legacy table %s has rules (see `%s-legacy -t %[1]s -S`), and only those of iptables-nft can be read",
					name, strings.ReplaceAll(module, "_", ""))
			}
		}
	}
	return ""
}

func (l *legacyTables) names(family int) ([]string, error) {
	if l.lists[family] == nil {
		if l.errs[family] == nil || unused(legacyModules[family]) {
			return nil, nil
		}
		return nil, l.errs[family]
	}
	text, err := reread(l.lists[family])
	if err != nil { // its module was unloaded
		_ = l.lists[family].Close()
		l.lists[family], l.errs[family] = nil, err
	}
	return strings.Fields(text), err
}

// reread returns the present text of a short file in /proc.
func reread(f *os.File) (string, error) {
	var buf [256]byte
	n, err := f.ReadAt(buf[:], 0)
	if err == io.EOF {
		err = nil
	}
	return string(buf[:n]), err
}

//go:build linux

package netfilter

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
)

// legacyModules are the kernel modules of iptables-legacy, IPv4's first.
var legacyModules = [2]string{"ip_tables", "ip6_tables"}

// legacyTables reads the lists of tables in /proc/net. Asking the kernel as
// iptables does would create the table asked about.
type legacyTables struct {
	sync.Mutex // taken before Watcher.mu
	// Only root may open the lists, so they stay open for a process that gives root up.
	lists [2]*os.File
	errs  [2]error // why a list that may name tables is not open
}

// open opens the lists that are not open yet. It runs in the namespace.
func (l *legacyTables) open() {
	l.Lock()
	defer l.Unlock()
	for i, module := range legacyModules {
		if l.lists[i] != nil {
			continue
		}
		l.lists[i], l.errs[i] = os.Open("/proc/thread-self/net/" + module + "_names")
		if l.errs[i] != nil && (errors.Is(l.errs[i], fs.ErrNotExist) || unused(module)) {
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
	l.Lock()
	defer l.Unlock()
	for _, f := range l.lists {
		if f != nil {
			_ = f.Close()
		}
	}
}

func (l *legacyTables) read() finding {
	var tables [2][]string
	for i, list := range l.lists {
		err := l.errs[i]
		if list != nil {
			var text string
			if text, err = reread(list); err != nil { // its module was unloaded
				_ = list.Close()
				l.lists[i], l.errs[i] = nil, err
			}
			tables[i] = strings.Fields(text)
		}
		if errors.Is(err, fs.ErrPermission) {
			return assumed("legacy iptables tables that only root can rule out")
		} else if err != nil {
			return unreadable("legacy iptables tables", err)
		}
	}
	both := slices.Concat(tables[:]...)
	if len(both) == 0 {
		return finding{}
	}
	found := finding{
		what: "legacy iptables tables", ipv4: len(tables[0]) > 0, ipv6: len(tables[1]) > 0,
		nat: slices.Contains(both, "nat"),
	}
	if slices.Contains(both, "mangle") {
		found.marker = "the legacy table mangle"
	}
	return found
}

// rereadLegacy is cheap, and works from any namespace.
func (w *Watcher) rereadLegacy() {
	w.legacy.Lock()
	defer w.legacy.Unlock()
	found := w.legacy.read()
	w.mu.Lock()
	defer w.mu.Unlock()
	if found != w.facts.legacy {
		w.facts.replace(&w.facts.legacy, found)
		if w.facts.complete {
			w.publish()
			wake(w.wakeRuleset) // the routing rules and conntrack may matter now
		}
	}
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

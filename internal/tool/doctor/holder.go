package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// holders names the other processes that have the BPF program or its link open, as far
// as this one may see them.
func holders(program uint32) []string {
	var names []string
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
	self, _ := os.Readlink("/proc/self")
	for _, dir := range processes {
		if pid := filepath.Base(dir); pid != self && holds(dir, program) {
			name, _ := os.ReadFile(dir + "/comm") // it may have ended
			names = append(names, fmt.Sprintf("%s (pid %s)", strings.TrimSpace(string(name)), pid))
		}
	}
	return names
}

func holds(dir string, program uint32) bool {
	descriptors, _ := os.ReadDir(dir + "/fd") // a process that is hidden or gone has none
	for _, fd := range descriptors {
		if target, _ := os.Readlink(dir + "/fd/" + fd.Name()); !strings.HasPrefix(target, "anon_inode:bpf") {
			continue
		}
		info, _ := os.ReadFile(dir + "/fdinfo/" + fd.Name())
		if strings.Contains(string(info), fmt.Sprintf("\nprog_id:\t%d\n", program)) {
			return true
		}
	}
	return false
}

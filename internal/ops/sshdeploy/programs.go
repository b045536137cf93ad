package sshdeploy

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	program     = "assay"
	cudaProgram = "assay-cuda"
)

// platformOf turns the system and machine that uname prints into the OS_ARCH that a release archive's name has.
func platformOf(system, machine string) string {
	architectures := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}
	return strings.ToLower(system) + "_" + cmp.Or(architectures[machine], machine)
}

// A programCache finds the programs for each platform, and reads each program once. It is safe for concurrent use.
type programCache struct {
	dist string // dist, unless empty, is a folder of release archives.
	mu   sync.Mutex
	read map[[2]string]file // The key is a platform and a program's name.
}

// get returns the named program for a platform. The program comes from the dist folder if there is one, even for this
// machine's own platform, so that every host gets the same version.
func (c *programCache) get(platform, name string) (file, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]string{platform, name}
	if f, found := c.read[key]; found {
		return f, nil
	}
	find := c.unpack
	if c.dist == "" {
		find = ownProgram
	}
	data, err := find(platform, name)
	if err != nil {
		return file{}, err
	}
	c.read[key] = newProgramFile("bin/"+name, data)
	return c.read[key], nil
}

// ownProgram reads the running program, or the assay-cuda that is beside it or on PATH.
func ownProgram(platform, name string) ([]byte, error) {
	if own := runtime.GOOS + "_" + runtime.GOARCH; platform != own {
		return nil, fmt.Errorf(
			"the host is %s, and this program is for %s; give --dist the folder that make dist writes",
			platform, own)
	}
	found, err := os.Executable()
	if err == nil && name == cudaProgram {
		found, err = exec.LookPath(filepath.Join(filepath.Dir(found), name))
		if err != nil {
			found, err = exec.LookPath(name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the host needs %s, which is neither beside this program nor on PATH; "+
			"give --dist the folder that make dist writes", name)
	}
	return os.ReadFile(found)
}

// unpack reads a program from a platform's release archive, after it has checked the archive against SHA256SUMS.
func (c *programCache) unpack(platform, name string) ([]byte, error) {
	entries, err := os.ReadDir(c.dist)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), "assay_") || !strings.HasSuffix(e.Name(), "_"+platform+".tar.gz")
	})
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 {
		return nil, fmt.Errorf("%s has %d archives named assay_VERSION_%s.tar.gz, and must have one",
			c.dist, len(entries), platform)
	}
	archive := filepath.Join(c.dist, entries[0].Name())
	packed, readErr := os.ReadFile(archive)
	sums, sumsErr := os.ReadFile(filepath.Join(c.dist, "SHA256SUMS"))
	if err := cmp.Or(readErr, sumsErr); err != nil {
		return nil, err
	}
	if !bytes.Contains(sums, []byte(digestOf(packed)+"  "+entries[0].Name())) {
		return nil, fmt.Errorf("%s is not as SHA256SUMS says; fetch or build both again", archive)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	for files := tar.NewReader(unzipped); err == nil; {
		var header *tar.Header
		header, err = files.Next()
		if err != nil {
			break
		}
		inTopFolder := strings.Count(header.Name, "/") == 1
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == name && inTopFolder {
			return io.ReadAll(files)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s has no %s; only that for linux_amd64 has the program for CUDA", archive, name)
	}
	return nil, fmt.Errorf("%s: %w", archive, err)
}

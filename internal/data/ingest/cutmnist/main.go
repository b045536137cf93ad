// Command cutmnist makes the built-in dataset, mnist-small, from the first rows of the uncompressed MNIST files.
package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: cutmnist MNIST_FOLDER OUTPUT_FOLDER")
	}
	cuts := []struct {
		from, to    string
		first, rows int
	}{{"train", "train", 0, 5000}, {"train", "validation", 5000, 500}, {"t10k", "test", 0, 1000}}
	for _, c := range cuts {
		for suffix, rowBytes := range map[string]int{"-images-idx3-ubyte": 28 * 28, "-labels-idx1-ubyte": 1} {
			from, to := filepath.Join(os.Args[1], c.from+suffix), filepath.Join(os.Args[2], c.to+suffix+".gz")
			if err := cut(from, to, c.first, c.rows, rowBytes); err != nil {
				log.Fatal(err)
			}
		}
	}
}

func cut(from, to string, first, rows, rowBytes int) error {
	file, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if len(file) < 16+(first+rows)*rowBytes {
		return fmt.Errorf("%s is too short", from)
	}
	header := slices.Clone(file[:4+4*int(file[3])])
	binary.BigEndian.PutUint32(header[4:], uint32(rows))
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = w.Write(slices.Concat(header, file[len(header)+first*rowBytes:][:rows*rowBytes]))
	err = errors.Join(err, w.Close())
	if err != nil {
		return err
	}
	return os.WriteFile(to, out.Bytes(), 0o644)
}

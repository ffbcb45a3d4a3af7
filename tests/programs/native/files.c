/* Known bytes through descriptors and streams, and a descriptor that is used again. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    static char block[5000];
    int file = open("raw.bin", O_WRONLY | O_CREAT, 0644), ends[2];
    for (int i = 0; i < 3; i++) write(file, block, sizeof block);
    fsync(file);
    close(file);
    pipe(ends);
    write(ends[1], block, 11);
    read(ends[0], block, 11);
    file = open("raw.bin", O_RDONLY);
    while (read(file, block, 4000) > 0) continue;
    FILE *stream = fopen("it's a stream", "w");
    for (int i = 0; i < 100000; i++) fwrite(block, 1, 7, stream);
    fclose(stream);
    stream = fopen("it's a stream", "r");
    while (fread(block, 7, 1, stream)) continue;
    fclose(stream);
}

CFLAGS ?= -O2 -Wall -Wextra

all: score libclickgate.so libclickgate.a

score: score.c clickgate.h clickgate.o
	$(CC) $(CFLAGS) -o $@ score.c clickgate.o -lm

libclickgate.so: clickgate.o
	$(CC) -shared -o $@ $< -lm

libclickgate.a: clickgate.o
	$(AR) rcs $@ $<

clean:
	rm -f score libclickgate.so libclickgate.a

.PHONY: all clean

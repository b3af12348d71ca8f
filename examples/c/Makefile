# Source set_env.sh first. `make` builds the examples and runs them.
BUILD ?= build
CPPFLAGS := -I"$(ASCEND_HOME_PATH)/include" -I"$(ASCEND_HOME_PATH)/include/aclnn" -g -Wall -Wextra -Werror
LDLIBS := -L"$(ASCEND_HOME_PATH)/lib64" -lascendcl -lnnopbase -lopapi
PROGRAMS := $(addprefix $(BUILD)/,$(basename $(wildcard *.c *.cpp)))

.PHONY: test all
test: all
	@for program in $(PROGRAMS); do printf '%s: ' $$program; $$program || exit; done

all: $(PROGRAMS)

$(BUILD)/%: %.c common.h | $(BUILD)
	$(CC) -std=c99 $(CPPFLAGS) $< -o $@ $(LDLIBS)

$(BUILD)/%: %.cpp common.h | $(BUILD)
	$(CXX) -std=c++11 $(CPPFLAGS) $< -o $@ $(LDLIBS)

$(BUILD):
	mkdir -p $@

"""Calls every array function and method with seeded wild arguments, in a process of its own."""

import faulthandler
import inspect
import math
import random
import warnings
from types import SimpleNamespace

import numpy as np
from wild_calls import INTEGERS, INTERNAL_ERRORS, NONSENSE, REALS

import aclnn_gpu as ag
from aclnn_gpu import array

DTYPES = ["float32"] * 4 + ["int64", "bool", "bool", "uint8", "float16", "complex64", "uint64"]
ODD_DTYPES = [">f4", "U3", "O", "M8[s]", "f4,f4", "longdouble", "V0"]
ODDITIES = [
    *(value for value in NONSENSE if not isinstance(value, range)),  # NumPy would list its 2^40 numbers
    *(np.zeros(2, dtype) for dtype in ODD_DTYPES),
    [[1], [2, 3]],
    [2**70],
    np.datetime64(1, "s"),
    np.str_("text"),
    np.longdouble(1),
    np.float32,
    np.ndarray,
    ag.Tensor,
    np.ma.masked_array([1.0, 2.0], [True, False]),
    SimpleNamespace(__cuda_array_interface__={"shape": (2,)}),
    SimpleNamespace(__dlpack__=None),
    SimpleNamespace(__dlpack__=lambda **_: None, __dlpack_device__=lambda: (1, 0)),
]
METHODS = {
    ag.Tensor: "__getitem__ __setitem__ __rsub__ __imul__ __floordiv__ __lt__ __eq__ transpose permute reshape to item",
    ag.Generator: "set_state manual_seed",
    ag.Stream: "wait_event wait_stream",
    ag.Event: "record wait elapsed_time",
}


class WildArrays(random.Random):
    def integer(self):
        return self.choice(INTEGERS[:8] if self.random() < 0.7 else INTEGERS)

    def array(self, is_ours=False):
        shape = self.choice([(4,), (4,), (4,), (), (1,), (0,), (2, 4), (1,) * 9])
        host = np.arange(1, 1 + math.prod(shape)).reshape(shape).astype(self.choice(DTYPES))
        made = ag.asarray(host) if is_ours or self.random() < 0.7 else host
        self.made.append((made, host.copy()))
        return made[::-1] if shape and self.random() < 0.2 else made

    def argument(self, name):
        if self.random() < 0.15:
            return self.choice([self.choice(ODDITIES), self.array(), self.integer(), self.choice(REALS)])
        if name in ("input", "array", "mask", "condition", "src", "out"):
            return self.array()
        if name in ("other", "value", "fill_value", "alpha", "seed", "offset"):
            return self.choice([self.array(), self.integer(), self.choice(REALS)])
        choices = {
            "dtype": DTYPES + ODD_DTYPES,
            "p": REALS,
            "rounding_mode": [None, "trunc", "floor", "round"],
            "device": [None, 0, self.integer()],
            "generator": [None, self.generator],
            "key": [self.integer(), slice(*(self.integer() for _ in range(3))), ..., (None, 0, 0)],
        }
        if name in ("shape", "dims", "state"):
            return [self.integer() for _ in range(self.randrange(4))]
        if name in ("stream", "event", "end_event"):
            return self.choice([None, ag.Stream(), ag.Event(), ag.Event().record()])
        return self.choice(choices.get(name, [self.integer()]))

    def call(self, function):
        """Gives whether the call was accepted."""
        given, keywords = [], {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.default is parameter.empty:
                given.append(self.argument(name))
            elif self.random() < 0.4:
                keywords[name] = self.argument(name)
        try:
            result = function(*given, **keywords)
            if hasattr(result, "__enter__"):
                with result:
                    pass
            ag.synchronize()
        except ag.AclError as error:
            assert error.status not in INTERNAL_ERRORS and len(error.message) < 2000, error
            for made, before in self.made if error.status != 507018 else ():  # bad data is found by running
                assert np.array_equal(made, before), f"{function} was refused, but changed an argument: {error}"
            return False
        except IndexError:
            assert function.__name__.endswith("item__")
            return False
        except Exception as error:
            error.add_note(f"{function.__qualname__}: {given} {keywords}")
            raise
        finally:
            ag.set_device(0)
        return True

    def run(self, rounds):
        warnings.simplefilter("error")
        self.generator, accepted = ag.Generator(), []
        names = [name for name in array.__all__ if name not in ("AclError", "Tensor", "Graph")]
        for _ in range(rounds):
            faulthandler.dump_traceback_later(300, exit=True)
            for name in names:
                self.made = []
                accepted.append(self.call(getattr(ag, name)))
            for kind, methods in METHODS.items():
                for method in methods.split():
                    self.made = []
                    accepted.append(self.call(getattr(self.array(True) if kind is ag.Tensor else kind(), method)))
        assert 0.2 < np.mean(accepted) < 0.8

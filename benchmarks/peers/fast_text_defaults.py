"""fastText with default settings, on every core: train DATA MODEL, or test DATA MODEL → its accuracy"""

import os
import sys

import fasttext

action, data, model = sys.argv[1:]
if action == "train":
    fasttext.train_supervised(data, thread=os.cpu_count(), verbose=0).save_model(model)
else:
    print(fasttext.load_model(model).test(data)[1])

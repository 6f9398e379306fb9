from ._layers import layer_values as layer_values

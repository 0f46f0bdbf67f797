collection: products
table: shop.products
key: [sku]
text: [name, description]
